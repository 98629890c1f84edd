"""Learning about compiled code: its names, its types and their layouts, and the indices that it reads."""
