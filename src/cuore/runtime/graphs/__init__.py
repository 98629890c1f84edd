"""Graphs, and the host functions that they and streams can call."""
