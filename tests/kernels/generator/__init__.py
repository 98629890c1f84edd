"""Seeded random kernels, checked against an oracle that runs one thread at a time.

`writer` makes a race-free `language.Program` from a seed, `render` spells it as PTX or CUDA C++, and `oracle`
works out what it must leave in memory. To run any range of seeds, from `tests/kernels`::

    python -m generator 0 10000 --processes 16 --device cpu
    python -m generator 1234 --show
"""
