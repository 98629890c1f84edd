"""Views of other libraries' arrays, and operations on batches of buffers."""

from cuore.runtime.code.program_cache import (
    FileStreamProgramCache,
    InMemoryProgramCache,
    ProgramCacheResource,
    make_program_cache_key,
)
from cuore.runtime.interop.view import StridedMemoryView, args_viewable_as_strided_memory
from cuore.runtime.memory.buffer import copy_batch
from cuore.runtime.memory.copy_options import CopyOptions, MemcpyOverlapMode, MemcpySrcAccessOrder
from cuore.runtime.memory.managed import discard_batch, discard_prefetch_batch, prefetch_batch

__all__ = [
    "CopyOptions",
    "FileStreamProgramCache",
    "InMemoryProgramCache",
    "MemcpyOverlapMode",
    "MemcpySrcAccessOrder",
    "ProgramCacheResource",
    "StridedMemoryView",
    "args_viewable_as_strided_memory",
    "copy_batch",
    "discard_batch",
    "discard_prefetch_batch",
    "make_program_cache_key",
    "prefetch_batch",
]
