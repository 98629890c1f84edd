"""The format that cuore writes: a number and checked plain data, under one stable name."""

import dataclasses
import io
import pickle
import zlib
from typing import NamedTuple

import numpy as np
import pytest

import cuore
from cuore import experimental, graph, stored, utils
from cuore.stored import plain

SOURCE = "__device__ int n = 1; template <class T> __global__ void get(T* out) { *out = n; }"


@dataclasses.dataclass
class MyOptions(cuore.StreamOptions):
    note: str = ""


class Recorder(pickle.Unpickler):
    names: set[str]

    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


def round_trip(value):
    """The copy, whose pickle must name nothing of cuore's but the entry point."""
    reader = Recorder(io.BytesIO(pickle.dumps(value)))
    reader.names = set()
    copy = reader.load()
    assert {name for name in reader.names if name.startswith("cuore")} == {"cuore.stored.restore"}
    assert type(copy) is type(value)
    return copy


def test_code_and_arrays_name_only_the_entry_point(device):
    module, out = cuore.compile(SOURCE), cuore.zeros(1, "i4")
    module, kernel, code, out = round_trip((module, module["get<int>"], module._code, out))
    module.globals["n"] = 5
    kernel[1, 1](out)
    assert (out.item(), cuore.Module(code).globals["n"]) == (5, 5)
    old = experimental.Program(SOURCE, "c++").compile("ptx", ["get<int>"])
    round_trip(old)
    round_trip(old.get_kernel("get<int>"))


def test_options_go_by_their_public_names(cpu):
    homes = (cuore, graph, utils, experimental)
    kinds = {getattr(home, name) for home in homes for name in dir(home) if name.endswith("Options")}
    assert len(kinds) >= 12
    for value in (
        # ContextOptions holds a device's resources, which cannot leave the process.
        *(kind() for kind in kinds - {cuore.ContextOptions, cuore.TensorMapDescriptorOptions}),
        cuore.TensorMapDescriptorOptions((4, 8), swizzle=cuore.TensorMapSwizzle.SWIZZLE_32B),
        cuore.ProgramOptions(define_macro=[("N", "4")], headers={"a.h": ""}),
        utils.CopyOptions("any", cuore.Host.numa_current(), cpu),
        cuore.LaunchConfig(grid=(2, 3), block=64, priority=0),
        experimental.LaunchConfig(4, 2, 32),
        experimental.Device("cpu"),
    ):
        assert round_trip(value) == value
    assert pickle.loads(pickle.dumps(MyOptions(note="mine"))) == MyOptions(note="mine")


def test_another_format_is_refused_before_anything_is_rebuilt():
    with pytest.raises(cuore.InvalidValueError, match="format 3"):
        stored.restore(3, "whatever that format holds")


def test_damage_to_any_of_a_librarys_data_is_refused(cpu):
    code = cuore.Program(SOURCE, "c++").compile("ptx", ["get<int>"])
    whole, data = pickle.dumps(code), code._library.__reduce__()[1][3]
    start = whole.index(data)
    for offset in range(start, start + len(data), 7):
        with pytest.raises(cuore.InvalidValueError, match="damaged"):
            pickle.loads(whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :])


@pytest.mark.parametrize(
    ("name", "data", "parts"),
    [
        ("cuore.Absent", b"", {}),
        ("os.getcwd", b"", {}),
        ("cuore.StreamOptions", b"", {"colour": 1}),
        ("cuore.ObjectCode", b'{"name":3}\n', {"library": None}),
        ("Library", b"{}\n", {"base": None, "variables": None}),
        ("VariableStore", b'{"values":[{"name":"n","data":[0,9]}]}\n', {"arrays": []}),
    ],
)
def test_data_of_another_shape_is_refused(name, data, parts):
    with pytest.raises(cuore.InvalidValueError, match="damaged, or from a later version"):
        stored.restore(2, name, zlib.crc32(data), data, parts)


def test_a_record_may_gain_fields():
    class Before(NamedTuple):
        code: bytes
        names: tuple[tuple[str, int | None], ...]

    class After(NamedTuple):
        added: bool = True
        names: tuple[tuple[str, int | None], ...] = ()
        code: bytes = b""

    before = Before(b"\n\0\xff", (("\udc80\n", None), ("b", 2)))
    after = plain.loads(After, plain.dumps(before))
    assert after == (True, before.names, before.code)
    assert plain.loads(Before, plain.dumps(after)) == before


def test_an_array_can_travel_out_of_band(device):
    buffers = []
    data = pickle.dumps(cuore.to_device(np.arange(1000)), protocol=5, buffer_callback=buffers.append)
    assert len(data) < 1000
    assert pickle.loads(data, buffers=buffers).to_numpy().tolist() == list(range(1000))


@pytest.mark.parametrize("home", [cuore, experimental])
def test_programs_and_linkers_name_only_the_entry_point(device, home):
    source = 'extern "C" __global__ void get(int* out) { *out = N; }'
    program = round_trip(home.Program(source, "c++", {"define_macro": "N=7"}))
    linker, out = round_trip(home.Linker(program.compile("ptx"))), np.zeros(1, "i4")
    linker.link("cubin").get_kernel("get")[1, 1](out)
    assert out[0] == 7


def test_globals_travel_with_their_module(device):
    module = cuore.compile(SOURCE)
    module, variables = round_trip((module, module.globals))
    variables["n"] = 9
    assert module.globals["n"] == 9
