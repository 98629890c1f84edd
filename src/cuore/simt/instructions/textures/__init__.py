"""Textures and surfaces. A handle is the address of a descriptor: see native/cpu/sampling/abi.h."""
