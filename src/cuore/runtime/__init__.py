"""The public objects, the same on every backend."""
