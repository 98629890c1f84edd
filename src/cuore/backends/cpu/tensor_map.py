"""Writes tensor maps in the CPU device's own layout."""

from cuore.backends.tensor_map import Im2col, TensorMap, TensorMapDataType
from cuore.simt.tensor_map import ELEMENT_TYPES, MAP, MAP_BYTES
from cuore.status import Status

# In the order of `TensorMapDataType`, which is not PTX's.
_PTX_TYPES = dict(
    zip(TensorMapDataType, [*ELEMENT_TYPES[:8], "f64", "bf16", "f32.ftz", "tf32", "tf32.ftz"], strict=True)
)


def encode(tensor: TensorMap) -> bytes:
    tensor.validate()
    box = tensor.box
    arrays = {"strides": tensor.strides, "sizes": tensor.sizes, "steps": tensor.element_strides}
    if isinstance(box, Im2col):
        arrays |= {"lower": box.lower_corner, "upper": box.upper_corner}
        arrays["box"] = box.channels_per_pixel, box.pixels_per_column
    else:
        arrays["box"] = box
    fields = {f"{name}.{index}": value for name, array in arrays.items() for index, value in enumerate(array)}
    fields |= {
        "address": tensor.address,
        "last_dimension": len(tensor.sizes) - 1,
        "type": ELEMENT_TYPES.index(_PTX_TYPES[TensorMapDataType(tensor.data_type)]),
        "interleave": tensor.interleave,
        "swizzle": tensor.swizzle,
        "fills_nan": tensor.oob_fill,
        "is_im2col": isinstance(box, Im2col),
    }
    words = (fields.get(name, 0) % (1 << int(element[1:])) for name, (_, element) in MAP.items())
    return MAP.pack(*words).ljust(MAP_BYTES, b"\0")


def replace_address(encoded: bytes, address: int) -> bytes:
    """`cuTensorMapReplaceAddress`."""
    alignment = max(16, 8 << encoded[MAP["interleave"][0]])
    if address % alignment:
        raise Status.INVALID_VALUE.error(
            f"a tensor's address must be {alignment}-byte aligned, got {address:#x}"
        )
    return address.to_bytes(8, "little") + encoded[8:]
