"""Tools that watch kernels on the CPU device. Each is a `cuore.backends.tool.Tool`."""
