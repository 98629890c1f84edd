// NVRTC declares clock by itself.
