"""The arrays of a launch that is being tuned: what they held at first, and whether a result is right."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuore import _native
from cuore.array import to_device
from cuore.errors import InvalidValueError
from cuore.runtime.interop import dlpack
from cuore.runtime.interop.parameters import leaves
from cuore.runtime.interop.spans import shape_view
from cuore.runtime.interop.strided_copy import copy_strided
from cuore.runtime.interop.view import StridedMemoryView
from cuore.runtime.memory.buffer import Buffer
from cuore.runtime.stream import Stream

_Values = NDArray[Any]


@dataclass
class _Output:
    """An array that a variant could write. `result` is what the latest one left in it."""

    name: str
    view: _native.View
    initial: _Values
    result: _Values
    expected: _Values | None
    has_changed: bool = False


class TunedArrays:
    """Launch with its `args`.

    There a host array is replaced by a copy on the device, so that a GPU's time is the kernel's and not the
    bus's. One that is strided, overlaps another, or is in a dict or a list stays, as device arrays do.
    """

    def __init__(self, args: Sequence[object], expected: Sequence[object] | None, stream: Stream) -> None:
        self._stream = stream
        stream.device.sync()
        views = [view for leaf in leaves(tuple(args)) if (view := _view_of(leaf)) is not None]
        self.args = tuple(to_device(each, stream=stream) if _can_move(each, views) else each for each in args)
        self.layouts = [(str(view.dtype), view.shape, view._steps) for view in views]
        self._outputs: list[_Output] = []
        if expected is not None and (not isinstance(expected, list | tuple) or len(expected) != len(args)):
            raise InvalidValueError(
                f"expected is a list with an array or None for each of the {len(args)} arguments"
            )
        for index, value in enumerate(self.args):
            self._outputs += self._find(f"argument {index + 1}", value, expected[index] if expected else None)
        if expected is not None and not self.has_expectation:
            raise InvalidValueError("expected holds no array; give what at least one argument should become")

    @property
    def has_expectation(self) -> bool:
        return any(output.expected is not None for output in self._outputs)

    @property
    def has_changed(self) -> bool:
        return any(output.has_changed for output in self._outputs)

    def read(self) -> None:
        """Take their contents as the result, once the device's work has ended."""
        self._stream.device.sync()
        for output in self._outputs:
            output.result = self._copy_of(output.view)
            output.has_changed |= output.result.tobytes() != output.initial.tobytes()

    def restore(self) -> None:
        """Only those that `read` has seen change are written, so that autograd's saved inputs stay valid."""
        for output in self._outputs:
            if output.has_changed:
                copy_strided(output.view, _host_view(output.initial), self._stream, blocking=True)

    def expect_result(self) -> None:
        for output in self._outputs:
            output.expected = output.result

    def mismatch(self, rtol: float | None, atol: float | None) -> str | None:
        """How the result differs from what is expected, if it does."""
        for output in self._outputs:
            if output.expected is not None:
                result = output.result
                if output.expected.shape != result.shape:  # A Buffer's bytes.
                    result = result.view(output.expected.dtype).reshape(output.expected.shape)
                if found := _difference(result, output.expected, rtol, atol):
                    return output.name + found
        return None

    def _find(self, name: str, value: Any, expected: Any) -> Iterator[_Output]:
        if isinstance(value, dict):
            if not (expected is None or (isinstance(expected, dict) and expected.keys() <= value.keys())):
                raise InvalidValueError(
                    f"{name} is a dict, so what is expected of it is a dict of its fields"
                )
            for key, item in value.items():
                yield from self._find(f"{name}.{key}", item, (expected or {}).get(key))
        elif isinstance(value, list | tuple):
            if not (expected is None or (isinstance(expected, list | tuple) and len(expected) == len(value))):
                raise InvalidValueError(f"{name} is a list, so what is expected of it is one of its length")
            for index, item in enumerate(value):
                yield from self._find(f"{name}[{index}]", item, expected[index] if expected else None)
        elif (view := _view_of(value)) is not None and not view._is_read_only:
            initial = self._copy_of(view)
            yield _Output(name, view, initial, initial, self._expectation(name, value, initial, expected))
        elif expected is not None:
            raise InvalidValueError(f"{name} is not an array that a kernel can write, so expect None of it")

    def _expectation(self, name: str, value: object, initial: _Values, expected: Any) -> _Values | None:
        if expected is None:
            return None
        if not isinstance(expected, np.ndarray) and _view_of(expected) is not None:
            expected = to_device(expected, stream=self._stream).to_numpy()
        wanted = np.array(expected)
        if wanted.dtype.kind in "OU" or (
            not isinstance(value, Buffer) and wanted.dtype.names != initial.dtype.names
        ):
            raise InvalidValueError(f"{name} is of {initial.dtype}, and {wanted.dtype} is expected of it")
        if isinstance(value, Buffer) and wanted.nbytes == initial.nbytes:
            return wanted
        if wanted.shape not in (initial.shape, ()):
            raise InvalidValueError(f"{name} has shape {initial.shape}, and {wanted.shape} is expected of it")
        return np.broadcast_to(wanted, initial.shape)

    def _copy_of(self, view: _native.View) -> _Values:
        values = np.empty(view.shape, view.dtype)
        copy_strided(_host_view(values), view, self._stream, blocking=True)
        return values


def _view_of(value: object) -> _native.View | None:
    if isinstance(value, Buffer):
        return StridedMemoryView.from_buffer(value, (value.size,), dtype="uint8")
    try:
        return None if isinstance(value, bytes) else shape_view(value)
    except BufferError:  # The launch says what is wrong with it.
        return None


def _host_view(values: _Values) -> _native.View:
    return StridedMemoryView.from_any_interface(values, dlpack.NO_ORDERING)


def _can_move(value: object, views: Sequence[_native.View]) -> bool:
    view = _view_of(value)
    if view is None or view._is_device_accessible or not view._is_contiguous or not view.shape:
        return False
    spans = [(each._buffer._address, each._buffer._address + each._buffer.size) for each in views]
    end = view.ptr + view.size * view._item_size
    return sum(first < end and view.ptr < last for first, last in spans) <= 1


def _difference(result: _Values, expected: _Values, rtol: float | None, atol: float | None) -> str | None:
    if result.dtype.names:
        parts = ((name, _difference(result[name], expected[name], rtol, atol)) for name in result.dtype.names)
        return next((f"[{name!r}]{found}" for name, found in parts if found), None)
    if result.dtype.kind in "biuSU" or result.dtype.type is np.void:
        is_wrong = result != expected
    else:
        finfo = import_module("ml_dtypes").finfo  # It knows NumPy's types too.
        # Another order of summation costs some digits, and a wrong index costs them all.
        rtol = float(finfo(result.dtype).eps) ** 0.5 if rtol is None else rtol
        wide = np.complex128 if result.dtype.kind == "c" else np.float64
        result, expected = result.astype(wide), expected.astype(wide)
        if atol is None:
            sizes = np.abs(expected[np.isfinite(expected)])
            atol = rtol * float(np.median(sizes)) if sizes.size else 0.0
        is_wrong = ~np.isclose(result, expected, rtol, atol, equal_nan=True)
    if not is_wrong.any():
        return None
    first = tuple(map(int, np.unravel_index(np.argmax(is_wrong), is_wrong.shape)))
    return (
        f" differs in {is_wrong.sum():,} of {is_wrong.size:,} elements; "
        f"at {list(first)} it is {result[first].item()!r:.20}, not {expected[first].item()!r:.20}"
    )
