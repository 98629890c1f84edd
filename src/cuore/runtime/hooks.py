"""Gives native code the classes that it makes and the functions that it calls."""

from cuore import _native
from cuore.runtime.event import Event, event_flags
from cuore.runtime.interop.arguments import classify_type, describe_argument, library_stream
from cuore.runtime.interop.dlpack import numpy_dtype
from cuore.runtime.interop.libraries import torch_functions
from cuore.runtime.memory.buffer import Buffer
from cuore.runtime.session import choose_context
from cuore.runtime.stream import as_stream

_native.set_hooks(
    event_type=Event,
    buffer_type=Buffer,
    current_context=choose_context,
    as_stream=as_stream,
    event_flags=event_flags,
    classify_type=classify_type,
    describe_argument=describe_argument,
    library_stream=library_stream,
    torch_functions=torch_functions,
    numpy_dtype=numpy_dtype,
)
