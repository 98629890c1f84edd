"""Programs, object code and kernels, and the geometry of their launches."""
