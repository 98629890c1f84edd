"""CUDA C++ as people write it: its headers, its dialects and the compilers' complaints."""
