"""What commit 99596aa pickled and saved opens whole. make_format1.py shows what each file holds."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest

import cuore
from cuore import _moved, experimental, graph
from cuore.compiler import nvjitlink
from cuore.utils import CopyOptions

FOLDER = Path(__file__).with_name("format1")
AFFINE = np.dtype([("scale", "f4"), ("shift", "i4")])


def skip_if_older(is_refused):
    """The files were made by CUDA 13.5. Older tools take its cubins, but refuse its PTX and LTO-IR."""
    if is_refused and nvjitlink.version() < (13, 5):
        pytest.skip("needs CUDA 13.5")


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def check(code):
    """Runs the kernels of SCALE."""
    module, x = code if isinstance(code, cuore.Module) else cuore.Module(code), np.ones(1, "f4")
    module.scale[1, 1](x, np.float32(3))
    module.affine[1, 1](x, np.array([(2, 5)], AFFINE))
    assert x[0] == 11
    return module


@pytest.mark.skip_on("windows", reason="needs fork")
def test_each_file_opens_in_a_process_that_has_imported_nothing(run_python):
    program = f"""
        import os, pathlib, pickle
        for path in sorted(pathlib.Path({str(FOLDER)!r}).glob("*.pickle")):
            if path.stem in ("0.3", "kernel", "module", "values", "linker"):
                if not os.fork():
                    print(path.stem, type(pickle.loads(path.read_bytes())).__name__, flush=True)
                    os._exit(0)
                os.wait()
    """
    assert run_python(program, OPENBLAS_NUM_THREADS="1").splitlines() == [
        "0.3 dict",
        "kernel Kernel",
        "linker Linker",
        "module Module",
        "values dict",
    ]


@pytest.mark.parametrize(
    "name", ["module", "module_protocol_2", "module_with_arch", "code_ptx", "code_cubin", "code_with_arch"]
)
def test_code_with_its_source_is_described_as_fresh_code_is(device, name):
    skip_if_older(device.backend == "gpu" and name.endswith("with_arch"))
    module = check(load(name))
    library = module._code._library
    fresh = cuore.compile(library.source.text)
    assert library.compiled.kernels == fresh._code._library.compiled.kernels
    with pytest.raises(cuore.ArgumentError, match="float64"):
        module.scale[1, 1](np.ones(1), 2)
    with pytest.raises(cuore.ArgumentError, match="Affine"):
        module.affine[1, 1](np.ones(1, "f4"), np.zeros(1, [("shift", "i4"), ("scale", "f4")]))


@pytest.mark.parametrize("name", ["module_from_ptx", "module_from_cubin", "code_fatbin", "code_linked"])
def test_code_without_source_runs(device, name):
    skip_if_older(device.backend == "gpu" and name.endswith("ptx"))
    check(load(name))


@pytest.mark.parametrize("kind", ["ltoir", "object", "library"])
def test_relocatable_code_links(device, kind):
    skip_if_older(kind == "ltoir")
    code = load(f"code_{kind}")
    assert code.code_type == kind
    if kind != "library":  # A linker takes from a library only what something else needs.
        check(cuore.Linker(code, options={"arch": "sm_90"}).link("cubin"))


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_saved_files_run_and_pickles_keep_their_bytes(device, kind):
    skip_if_older(device.backend == "gpu" and kind == "ptx")
    path = FOLDER / f"scale.{kind}"
    check(cuore.compile(path))
    assert load(f"code_{kind}").code == path.read_bytes()


def test_a_program_and_a_linker_go_on_working(device):
    check(load("program").compile("cubin"))
    linker = load("linker")
    assert type(linker) is cuore.Linker
    skip_if_older(is_refused=True)
    check(linker.link("cubin"))


def test_a_kernel_runs_and_pickles_again(device):
    x = np.ones(2, "f4")
    pickle.loads(pickle.dumps(load("kernel")))[1, 2](x, 4)
    assert x.tolist() == [4, 4]


def test_headers_and_options_serve_a_new_instance(device):
    x = np.ones(1, "i4")
    load("module_with_headers")["times<int>"][1, 1](x)
    assert x[0] == 5


def test_kernels_and_instances_share_their_modules_variables(device):
    module, count, weigh = load("module_with_instances")
    whole, single, double = np.zeros(1, "i8"), np.zeros(1, "f4"), np.zeros(1)
    count[1, 1](whole)
    weigh[1, 1](single)
    module.globals["weight"] = 100
    module["weigh<double>"][1, 1](double)
    assert (whole[0], single[0], double[0], module.globals["calls"]) == (11, 3 * 12, 100 * 13, 13)
    assert weigh == module["weigh<float>"]
    assert dict(load("globals")) == {"weight": 3, "calls": 10}


def test_arrays_keep_their_types_and_shapes(device):
    table = np.arange(12, dtype="i2").reshape(3, 4)
    expected = [np.arange(3).astype(dtype) for dtype in ("?", "u1", "f2", "f8", "c8")]
    expected += [table.T, table[1:, ::2], table[1, 1], table[:0], np.array([(1.5, 2)], AFFINE)]
    for array, values in zip(load("arrays"), expected, strict=True):
        assert array.device is device
        np.testing.assert_array_equal(array.to_numpy(), values, strict=True)


@pytest.mark.skip_on("windows", reason="the pickle holds a PosixPath")
def test_options_and_results_keep_their_values(cpu):
    values = load("values")
    missing, failed = values.pop("NameNotFoundError"), values.pop("KernelCheckError")
    assert isinstance(missing, KeyError)
    assert 'did you mean "scale"' in str(missing)
    assert [(each.kind, each.participants[0].thread) for each in failed.findings][:1] == [
        ("out-of-bounds", (1, 0, 0))
    ]
    assert values.pop("DeviceProperties").warp_size == 32
    assert values.pop("FileStreamProgramCache").get("key") is None
    assert values.pop("Occupancy").max_block_size == 128
    assert values.pop("CacheInfo").limit_bytes == 3
    assert values == {
        "ProgramOptions": cuore.ProgramOptions(name="k.cu", std="c++17", define_macro=[("N", "4")]),
        "LinkerOptions": cuore.LinkerOptions(arch="sm_90", max_register_count=32),
        "LaunchConfig": cuore.LaunchConfig(grid=(2, 3), cluster=2, block=64, shmem_size=16, priority=0),
        "StreamOptions": cuore.StreamOptions(nonblocking=False, priority=-1),
        "EventOptions": cuore.EventOptions(timing_enabled=True),
        "DeviceMemoryResourceOptions": cuore.DeviceMemoryResourceOptions(max_size=1 << 20),
        "PinnedMemoryResourceOptions": cuore.PinnedMemoryResourceOptions(numa_id=0),
        "ManagedMemoryResourceOptions": cuore.ManagedMemoryResourceOptions(0, "device"),
        "CopyOptions": CopyOptions("any", cuore.Host(), cuore.Host.numa_current()),
        "GraphCompleteOptions": graph.GraphCompleteOptions(use_node_priority=True),
        "GraphDebugPrintOptions": graph.GraphDebugPrintOptions(handles=True),
        "Device": cpu,
        "ComputeCapability": (9, 0),
        "ParamInfo": (8, 4),
        "Timing": cuore.Timing((1.0, 2.0, 4.0), 8, "CPU"),
        "CodeType": "cubin",
        "functions": (cuore.compile, cuore.zeros, cuore.benchmark, cuore.host_launch, cuore.register),
        "classes": (cuore.Kernel, cuore.Buffer, graph.GraphBuilder, cuore.utils.StridedMemoryView),
    }


def test_objects_of_version_0_3_become_experimental_ones(cpu):
    values, x = load("0.3"), np.ones(1, "f4")
    for name in values.keys() - {"Kernel"}:
        assert type(values[name]) is getattr(experimental, name)
    assert dataclasses.astuple(values["EventOptions"]) == (True, True, False)
    assert values["LaunchConfig"] == experimental.LaunchConfig(4, 2, 32, cooperative_launch=True)
    assert values["ProgramOptions"] == experimental.ProgramOptions(std="c++17")
    check(values["ObjectCode"])
    check(values["Program"].compile("cubin"))
    values["Kernel"][1, 1](x, 7)
    assert (x[0], values["Kernel"].attributes.max_threads_per_block()) == (7, 1024)


def test_every_row_of_the_table_leads_somewhere():
    for old in _moved.MOVED:
        module, _, name = old.partition(":")
        assert _moved.find(module, name) if name else __import__(_moved.MOVED[module])
    with pytest.raises(ModuleNotFoundError):
        __import__("cuore.runtime.absent")
