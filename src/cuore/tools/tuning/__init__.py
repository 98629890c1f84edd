"""`tune`, which times the variants of a kernel and keeps the fastest that is right."""
