"""The checker's Python side: turning it on, giving kernels line information, and wording what it finds."""
