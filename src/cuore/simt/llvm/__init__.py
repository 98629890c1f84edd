"""Writing LLVM IR, compiling it and loading the result."""
