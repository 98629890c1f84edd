"""Compiles a kernel for the checker, so that native/check/ sees its every access and synchronisation."""
