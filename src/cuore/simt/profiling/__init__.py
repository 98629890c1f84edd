"""The instrumentation of `cuore profile` and `cuore.trace`. Their observers are in native/tools/."""
