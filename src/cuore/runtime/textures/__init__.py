"""Opaque arrays, and the texture and surface objects through which kernels reach them."""
