"""Plain functions over NVRTC, given an explicit architecture. Nothing here needs a device."""
