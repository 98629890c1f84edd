"""The CPU device's tensor maps. It mirrors native/cpu/services/tensor_map.h, which explains the fields."""

from cuore.simt.abi import Layout

MAP_BYTES = 128
COPY_BYTES = 768
ELEMENT_TYPES = (
    "u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32.ftz", "f64", "bf16", "tf32", "tf32.ftz",
)  # fmt: skip


def _array(name: str, count: int) -> str:
    return " ".join(f"{name}.{index}" for index in range(count))


MAP = Layout(
    ("i64", f"address unused {_array('strides', 4)}"),
    ("i32", _array("sizes", 5)),
    ("i16", f"{_array('box', 5)} {_array('lower', 3)} {_array('upper', 3)}"),
    ("i8", f"{_array('steps', 5)} last_dimension type interleave swizzle fills_nan is_im2col"),
)
COPY = Layout(
    ("i64", f"{_array('map', MAP_BYTES // 8)} map_address"),
    ("ptr", "shared global"),
    ("i32", f"shared_address {_array('coordinates', 5)} {_array('offsets', 3)} rank is_im2col stores types"),
    ("i32", "moved_bytes shared_bytes element_bytes piece_offset piece_bytes"),
)
