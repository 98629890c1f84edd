"""The private home of `utils`' names."""

from cuore.experimental.utils import StridedMemoryView, args_viewable_as_strided_memory

__all__ = ["StridedMemoryView", "args_viewable_as_strided_memory"]
