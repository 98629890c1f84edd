"""Texture descriptors, and calls of the sampler. It mirrors native/cpu/sampling/abi.h."""

from enum import IntEnum, IntFlag

from cuore.simt.abi import Layout

TEXTURE_TAG, SURFACE_TAG = 0x5445_5854_5552_4531, 0x5355_5246_4143_4531
MOST_LEVELS, MOST_TAPS = 18, 320


class Trait(IntFlag):
    NORMALIZED = 1
    LINEAR = 2
    LINEAR_LEVELS = 4
    UNIT_RANGE = 8
    SRGB = 16
    SEAMLESS = 32
    LAYERED = 64
    MIPMAPPED = 128
    BUFFER = 256
    CUBE = 512


class Request(IntFlag):
    CUBE = 1
    LAYERED = 2
    WHOLE_COORDINATES = 4
    LEVEL = 8
    GRADIENTS = 16
    OFFSETS = 32
    GATHER = 64


class Operand(IntEnum):
    X = 0
    Y = 1
    Z = 2
    LAYER = 3
    LEVEL = 4
    ACROSS = 5
    DOWN = 8
    OFFSET = 11
    RESULT = 14
    ROWS = 18


def _array(name: str, count: int) -> str:
    return " ".join(f"{name}.{index}" for index in range(count))


DESCRIPTOR = Layout(
    ("i64", "tag"),
    ("ptr", "sample texels"),
    ("i64", "reach"),
    ("i32", "dimensions width height depth layers row_bytes pitch_bytes slices"),
    ("i32", "format channels texel_bytes traits levels anisotropy level_bias min_level max_level"),
    ("i32", f"address_mode.x address_mode.y address_mode.z {_array('border', 4)}"),
    ("i32", f"{_array('level_start', MOST_LEVELS)} {_array('level_pitch', MOST_LEVELS)}"),
    ("i32", _array("answers", 3)),
)
FETCH = Layout(("ptr", "rows trace"), ("i32", "lanes dimensions request component taps"))
