"""Compiles PTX to native code in which a warp is one activation over 32-lane vectors."""

from cuore.simt.info import KernelInfo
from cuore.simt.module import CompiledModule

__all__ = ["CompiledModule", "KernelInfo"]
