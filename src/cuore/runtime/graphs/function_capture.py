"""`capture`, which makes a graph of the work that a function enqueues."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from cuore import _native
from cuore.errors import CaptureError
from cuore.runtime.context import Context
from cuore.runtime.graphs.graph import Graph
from cuore.runtime.stream import Stream, as_stream, context_of
from cuore.typing import IsStreamType


def capture(fn: Callable[..., object], *args: Any, stream: IsStreamType | None = None) -> Graph:
    """Call `fn(*args)` once, recording its launches and copies in a graph instead of running them.

    Work that names no stream is captured, and so is work on `stream` and on streams that wait for it. Any
    other work, such as an operation of PyTorch or CuPy, raises CaptureError. The graph replays the same
    kernels with the same scalars on the same memory, whatever that then holds.
    """
    require_callable(fn, "capture")
    context = context_of(stream)
    captured = None if stream is None else as_stream(stream, context)
    if captured is None or captured == context.device.default_stream:
        captured = context.device.create_stream()
    with captured.create_graph_builder() as builder:
        builder.begin_building()
        _native.begin_function_capture(captured)
        try:
            with _refusing_library_work(context, captured):
                fn(*args)
        finally:
            is_whole = _native.end_function_capture()
        builder.end_building()
        if not is_whole:
            raise CaptureError(
                "some of the function's work ran on another stream, so the graph would lack it; pass that "
                "stream as `stream`, or have it wait for the captured one first, which makes it a branch"
            )
        if not builder.graph_definition._node_types():
            raise CaptureError("the function gave the graph nothing to do")
        return builder.complete()


def require_callable(fn: object, taker: str) -> None:
    if not callable(fn):
        raise TypeError(
            f"{taker} takes a function and not its result, {type(fn).__name__}; "
            f"write cuore.{taker}(kernel[grid, block], *arguments)"
        )


@contextmanager
def _refusing_library_work(context: Context, captured: Stream) -> Iterator[None]:
    """Raises at the end if PyTorch or CuPy was given GPU work, which would run once and be in no replay.

    Their current stream is meanwhile one that is captured apart, so that any such work shows as a node.
    """
    torch, cupy, ordinal = sys.modules.get("torch"), sys.modules.get("cupy"), context._state.ordinal
    if context._state.backend.shares_host_memory:
        torch = cupy = None
    # A library whose current stream is the captured one has been put there on purpose.
    if torch and not (
        torch.cuda.is_initialized() and torch.cuda.current_stream(ordinal).cuda_stream != captured.handle
    ):
        torch = None
    if cupy and cupy.cuda.get_current_stream(ordinal).ptr == captured.handle:
        cupy = None
    if not torch and not cupy:
        yield
        return
    spare = context._state.spare_streams
    apart = spare.pop() if spare else context.create_stream()
    with ExitStack() as steps:
        steps.callback(spare.append, apart)
        builder = steps.enter_context(apart.create_graph_builder()).begin_building()
        if torch:
            steps.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(apart.handle, ordinal)))
        if cupy:
            steps.enter_context(cupy.cuda.Device(ordinal))
            wrap = getattr(cupy.cuda.Stream, "from_external", None)  # from CuPy 14
            steps.enter_context(wrap(apart) if wrap else cupy.cuda.ExternalStream(apart.handle, ordinal))
        yield
        if builder.end_building().graph_definition._node_types():
            raise CaptureError(
                "the function has operations of PyTorch or CuPy, which the graph would lack; move them out "
                "of it, or use that library's capture, such as torch.cuda.graph, which takes launches too"
            )
