"""Writes an analysed kernel as LLVM IR."""
