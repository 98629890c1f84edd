import ctypes
import enum
import functools

import ml_dtypes
import numpy as np
import pytest

import cuore

TYPES = {
    "bool": "bool", "int8": "signed char", "uint8": "unsigned char", "int16": "short",
    "uint16": "unsigned short", "int32": "int", "uint32": "unsigned", "int64": "long long",
    "uint64": "unsigned long long", "float16": "__half", "bfloat16": "__nv_bfloat16",
    "float32": "float", "float64": "double",
}  # fmt: skip


@functools.cache
def echoes(backend):
    lines = [
        f"__global__ void echo_{name}({c} value, {c}* out) {{ *out = value; }}" for name, c in TYPES.items()
    ]
    return cuore.compile("#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n" + "\n".join(lines))


@pytest.fixture
def echo(device):
    def run(name, value):
        out = np.zeros(1, name)
        getattr(echoes(device.backend), f"echo_{name}")[1, 1](value, out)
        return out

    return run


@pytest.mark.parametrize("name", TYPES)
def test_a_typed_scalar_keeps_its_bits(echo, name):
    values = np.array([1.5, -0.0, np.nan, np.inf] if "float" in name else [0, 1, 100]).astype(name)
    for value in values:
        assert echo(name, value).tobytes() == np.array(value, name).tobytes()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("float32", 0.75, 0.75),
        ("float32", 3, 3),
        ("float32", np.float64(0.1), np.float32(0.1)),
        ("float64", np.float16(-1.5), -1.5),
        ("float64", 2**70, 2.0**70),
        ("float32", ml_dtypes.bfloat16(2.5), 2.5),
        ("bfloat16", 1 + 2**-8 + 2**-40, 1 + 2**-7),
        ("int32", 2.0, 2),
        ("int32", np.int64(-5), -5),
        ("int32", np.array(6), 6),
        ("int32", ctypes.c_short(-3), -3),
        ("int32", enum.IntEnum("Mode", "A B").B, 2),
        ("int32", np.uint32(5), 5),
        ("uint64", 2**64 - 1, 2**64 - 1),
        ("int64", -(2**63), -(2**63)),
        ("bool", True, True),
    ],
)
def test_numbers_convert_by_value(echo, name, value, expected):
    assert echo(name, value)[0] == expected


def test_doubles_round_to_half_as_numpy_rounds_them(echo):
    rng = np.random.default_rng(0)
    edges = [2.0**-25, 2.0**-24, 3 * 2.0**-25, 2.0**-14, 1 + 2.0**-11, 1 + 3 * 2.0**-11, 65519.9]
    for value in [*edges, *(rng.normal(size=100) * 2.0 ** rng.integers(-27, 13, 100))]:
        assert echo("float16", float(value)).tobytes() == np.float16(value).tobytes()


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("int32", 2**40, "out of range"),
        ("int32", np.int64(2**31), "out of range"),
        ("int32", np.uint32(2**32 - 1), "out of range"),
        ("uint32", np.int32(-5), "out of range"),
        ("uint32", -1, "out of range"),
        ("uint64", 2**64, "out of range"),
        ("bool", 2, "out of range"),
        ("float32", 1e39, "out of range"),
        ("float16", 65520.0, "out of range"),
        ("int32", 1.5, "not a whole number"),
        ("int32", float("nan"), "not a whole number"),
        ("float32", 1j, "not a real number"),
        ("int32", "3", "pass a number"),
        ("int32", None, "pass a number"),
        ("int32", np.zeros(1, "int32"), "pass a number"),
    ],
)
def test_a_number_that_does_not_fit_is_refused(echo, name, value, complaint):
    with pytest.raises(cuore.ArgumentError, match=f"argument 1 .*{complaint}"):
        echo(name, value)


@pytest.mark.parametrize("count", [3, 5])
def test_the_wrong_count_enqueues_nothing(kernels, count):
    y = np.ones(4, "float32")
    with pytest.raises(TypeError, match=f"saxpy: expected 4 arguments, got {count}"):
        kernels.saxpy[1, 4](*(2.0, y, y, 4, 0)[:count])
    assert (y == 1).all()


def test_structs_pass_by_value(kernels):
    layout = [("tag", ctypes.c_int8), ("weight", ctypes.c_double), ("count", ctypes.c_short)]
    padded = type("Padded", (ctypes.Structure,), {"_fields_": layout})
    record = np.array((5, 0.25, -7), np.dtype(layout, align=True))
    for value in (padded(5, 0.25, -7), record, record[()]):
        out = np.zeros(3)
        kernels.fields[1, 1](value, out)
        assert list(out) == [5, 0.25, -7]
    with pytest.raises(cuore.ArgumentError, match="11 bytes, not 24"):
        kernels.fields[1, 1](np.zeros((), layout)[()], out)


def test_a_pointer_takes_buffers_addresses_and_none(device, kernels):
    buffer = device.allocate(8)
    out = np.ones(1, "uint64")
    for value in (buffer, buffer.handle, np.uint64(buffer.handle), ctypes.c_void_p(buffer.handle), None):
        kernels.address[1, 1](value, out)
        assert out[0] == (0 if value is None else buffer.handle)


@pytest.mark.parametrize(
    ("x", "y", "complaint"),
    [
        (
            np.ones(4),
            np.ones(4, "f4"),
            r'2 \(const float\*\) got a float64 array; convert it with .astype\("float32"\)',
        ),
        (np.ones(4, ">f4"), np.ones(4, "f4"), "2 .*astype"),
        (np.ones(8, "f4")[::2], np.ones(4, "f4"), "2 .*not C-contiguous"),
        (np.ones((2, 2), "f4").T, np.ones(4, "f4"), "2 .*not C-contiguous"),
        (np.ones(4, "f4"), np.frombuffer(bytes(16), "f4"), "3 .*read-only"),
        ([1.0], np.ones(4, "f4"), "2 .*list; pass an array"),
        (1.0, np.ones(4, "f4"), "2 .*float; pass an array"),
    ],
)
def test_a_bad_array_is_refused(kernels, x, y, complaint):
    with pytest.raises(cuore.ArgumentError, match=f"saxpy: argument {complaint}"):
        kernels.saxpy[1, 4](2.0, x, y, 4)


def test_results_are_in_host_arrays_on_return(kernels):
    x, y = np.frombuffer(np.arange(1000, dtype="f4").tobytes(), "f4"), np.ones(1000, "f4")
    kernels.saxpy[4, 256](2.0, x, y, 1000)
    np.testing.assert_array_equal(y, 2 * x + 1)
    kernels.saxpy[1, 1](2.0, x[:0], y[:0], 0)


def test_overlapping_host_arrays_alias(kernels):
    values = np.full(6, 9, "int32")
    kernels.two_stores[1, 1](values[1:4], values[2:])
    assert list(values) == [9, 1, 9, 2, 9, 9]


def test_pinned_memory_passes_in_place(kernels):
    pinned = cuore.LegacyPinnedMemoryResource().allocate(64)
    out = np.zeros(1, "uint64")
    kernels.address[1, 1](np.from_dlpack(pinned), out)
    assert out[0] == pinned.handle


def test_a_producer_of_legacy_capsules_works(kernels):
    class Producer:
        def __dlpack__(self, stream=None):
            return values[2:].__dlpack__()

        def __dlpack_device__(self):
            return 1, 0

    values = np.zeros(4, "int32")
    kernels.set[1, 2](Producer(), 5)
    assert list(values) == [0, 0, 5, 5]


def test_the_cuda_array_interface_is_ordered_after_its_stream(device, kernels, stream, read, gate):
    producer, buffer = device.create_stream(), device.allocate(8, stream=stream)
    stream.sync()
    interface = {"shape": (2,), "typestr": "<i4", "data": (buffer.handle, False), "stream": producer.handle}
    gate.hold(producer)
    kernels.set[1, 2, producer](buffer, 1)
    kernels.set[1, 1, stream](type("Array", (), {"__cuda_array_interface__": interface})(), 2)
    gate.open()
    assert list(read(buffer)) == [2, 1]


def test_torch_tensors_pass_as_they_are(device, kernels, stream):
    torch = pytest.importorskip("torch")
    for place in ("cpu", "cuda") if device.backend == "gpu" and torch.cuda.is_available() else ("cpu",):
        x, y = torch.ones(8, device=place, requires_grad=True), torch.ones(9, device=place)
        kernels.saxpy[1, 8, stream](2.0, x, y[1:], 8)
        stream.sync()
        assert y.tolist() == [1] + [3] * 8
        with pytest.raises(cuore.ArgumentError, match="float64 array"):
            kernels.saxpy[1, 8](2.0, x.double(), y, 8)


def test_cupy_arrays_pass_as_they_are(gpu):
    cupy = pytest.importorskip("cupy")
    values = cupy.zeros(4, "int32")
    cuore.compile("__global__ void set(int* out) { out[threadIdx.x] = 3; }").set[1, 3](values)
    assert values.tolist() == [3, 3, 3, 0]


def test_without_source_the_ptx_decides(device):
    ptx = """
    .version 7.8
    .target sm_75
    .address_size 64
    .visible .entry store(.param .f32 a, .param .u32 b, .param .u64 out) {
        .reg .f32 %f; .reg .b32 %r; .reg .b64 %p;
        ld.param.f32 %f, [a]; ld.param.u32 %r, [b]; ld.param.u64 %p, [out];
        st.f32 [%p], %f; st.u32 [%p+4], %r;
        ret;
    }"""
    kernel, out = cuore.ObjectCode.from_ptx(ptx.encode()).get_kernel("store"), np.zeros(2, "int32")
    assert kernel.arguments_info == [(0, 4), (4, 4), (8, 8)]
    for bits in (-1, 2**32 - 1):
        kernel[1, 1](0.75, bits, out)
        assert (out.view("float32")[0], out[1]) == (0.75, -1)
    for wrong in (0.5, 2**32, np.int64(1)):
        with pytest.raises(cuore.ArgumentError, match=r"argument 2 \(4 bytes\)"):
            kernel[1, 1](0.75, wrong, out)
