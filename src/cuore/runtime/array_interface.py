"""Reads the CUDA Array Interface and NumPy's array interface, which share their form."""

from collections.abc import Mapping
from math import prod
from operator import index
from typing import Any, NamedTuple


class Interface(NamedTuple):
    address: int
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...] | None
    dtype: Any
    is_read_only: bool
    stream: int | None

    @property
    def is_contiguous(self) -> bool:
        step = self.dtype.itemsize
        for length, stride in zip(reversed(self.shape), reversed(self.byte_strides or ()), strict=False):
            if length != 1 and stride != step:
                return not prod(self.shape)
            step *= length
        return True


def read_interface(interface: Mapping[str, Any]) -> Interface:
    """Raises a BufferError whose text completes "got ..." if the array cannot be used."""
    import numpy as np

    if interface.get("mask") is not None:
        raise BufferError("a masked array")
    if interface.get("stream") == 0:
        raise BufferError(
            "an array whose __cuda_array_interface__ names stream 0, which that protocol forbids"
        )
    try:
        dtype = np.dtype(interface["typestr"])
        if dtype.kind == "V" and any(field[0] for field in interface.get("descr") or ()):
            dtype = np.lib.format.descr_to_dtype(interface["descr"])
        shape = tuple(map(index, interface["shape"]))
        strides = None if interface.get("strides") is None else tuple(map(index, interface["strides"]))
        address, is_read_only = interface["data"]
    except (KeyError, TypeError, ValueError) as error:
        raise BufferError(f"an array whose interface is malformed ({error!r})") from error
    if min(shape, default=0) < 0 or (strides is not None and len(strides) != len(shape)):
        raise BufferError(f"an array whose interface has shape {shape} and strides {strides}")
    if dtype.hasobject:
        raise BufferError("an array of Python objects")
    return Interface(int(address or 0), shape, strides, dtype, bool(is_read_only), interface.get("stream"))
