"""Buffers, and the resources and pools that they come from."""
