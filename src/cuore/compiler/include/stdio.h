// NVRTC declares printf by itself.
