"""Turns a kernel and all it calls into one flow graph over registers and numeric addresses.

A call is inlined or, when it is recursive or large, becomes a jump with a return address and a stack in
each thread's local memory. Either way no call is left, so a warp can part, meet and wait anywhere.
"""

from cuore.simt.passes.inline.kernel import InlinedKernel, inline_calls

__all__ = ["InlinedKernel", "inline_calls"]
