"""The CPU, presented as a GPU of compute capability 9.0."""
