"""Tensor cores, asynchronous copies and clusters."""
