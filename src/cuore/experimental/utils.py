"""Views of other libraries' arrays, which are the same as in 1.x."""

from cuore.utils import StridedMemoryView, args_viewable_as_strided_memory

__all__ = ["StridedMemoryView", "args_viewable_as_strided_memory"]
