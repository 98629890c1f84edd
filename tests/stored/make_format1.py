"""Writes the files in format1/. Run it with commit 99596aa installed, the last that wrote that format.

The files stand for what users have stored, so they are never made again with a later version.
"""

import pickle
import tempfile
from pathlib import Path

import numpy as np

import cuore
from cuore.compat import old
from cuore.utils import CopyOptions, FileStreamProgramCache

SCALE = """
struct Affine { float scale; int shift; };
__global__ void scale(float* x, float by) { x[threadIdx.x] *= by; }
extern "C" __global__ void affine(float* x, const Affine* by) { *x = *x * by->scale + by->shift; }
"""
VARIABLES = """
#include <stdint.h>
__constant__ float weight = 3;
__device__ int calls = 10;
__global__ void count(int64_t* out) { *out = ++calls; }
template <class T> __global__ void weigh(T* out) { *out = weight * ++calls; }
"""
FACTOR = '#include "factor.h"\ntemplate <class T> __global__ void times(T* x) { *x *= FACTOR + EXTRA; }'


def code():
    found = {"module": cuore.compile(SCALE, name="scale.cu")}
    found["module_with_arch"] = cuore.compile(SCALE, arch="compute_80")
    found["kernel"] = found["module"].scale
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "factor.h").write_text("#define FACTOR 3")
        Path(folder, "times.cu").write_text(FACTOR)
        found["module_with_headers"] = cuore.compile(Path(folder, "times.cu"), define_macro="EXTRA=2")
    module = cuore.compile(VARIABLES)
    found["module_with_instances"] = module, module.count, module["weigh<float>"]

    for target in ("ptx", "cubin"):
        found[f"code_{target}"] = made = cuore.Program(SCALE, "c++").compile(target)
        (FOLDER / f"scale.{target}").write_bytes(made.code)
        found[f"module_from_{target}"] = cuore.Module(getattr(made, f"from_{target}")(made.code))
    found["code_with_arch"] = cuore.Program(SCALE, "c++", {"arch": "sm_80"}).compile("cubin")
    found["code_ltoir"] = cuore.Program(SCALE, "c++", {"link_time_optimization": True}).compile("ltoir")
    found["code_linked"] = cuore.Linker(found["code_ltoir"]).link("cubin")
    found["program"] = cuore.Program(SCALE, "c++", {"name": "scale.cu"})
    found["linker"] = cuore.Linker(found["code_ltoir"])
    found["globals"] = cuore.compile(VARIABLES).globals
    return found | from_nvcc()


def from_nvcc():
    import subprocess

    from cuore.compiler import nvcc

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cu").write_text(SCALE)
        for arguments in (["-fatbin", "k.cu"], ["-dc", "k.cu"], ["-lib", "k.o", "-o", "k.a"]):
            subprocess.run([nvcc.find(), "-arch=sm_90", *arguments], cwd=folder, check=True)
        return {
            f"code_{kind}": getattr(cuore.ObjectCode, f"from_{kind}")(Path(folder, name), name=name)
            for kind, name in (("fatbin", "k.fatbin"), ("object", "k.o"), ("library", "k.a"))
        }


def arrays():
    table = cuore.to_device(np.arange(12, dtype="i2").reshape(3, 4))
    record = np.array([(1.5, 2)], [("scale", "f4"), ("shift", "i4")])
    whole = [cuore.to_device(np.arange(3).astype(dtype)) for dtype in ("?", "u1", "f2", "f8", "c8")]
    return [*whole, table.T, table[1:, ::2], table[1, 1], table[:0], cuore.to_device(record)]


def values():
    kernel, out = cuore.compile(SCALE).scale, cuore.zeros(1, "f4")
    found = {
        "ProgramOptions": cuore.ProgramOptions(name="k.cu", std="c++17", define_macro=[("N", "4")]),
        "LinkerOptions": cuore.LinkerOptions(arch="sm_90", max_register_count=32),
        "LaunchConfig": cuore.LaunchConfig(grid=(2, 3), cluster=2, block=64, shmem_size=16, priority=0),
        "StreamOptions": cuore.StreamOptions(nonblocking=False, priority=-1),
        "EventOptions": cuore.EventOptions(timing_enabled=True),
        "DeviceMemoryResourceOptions": cuore.DeviceMemoryResourceOptions(max_size=1 << 20),
        "PinnedMemoryResourceOptions": cuore.PinnedMemoryResourceOptions(numa_id=0),
        "ManagedMemoryResourceOptions": cuore.ManagedMemoryResourceOptions(0, "device"),
        "CopyOptions": CopyOptions("any", cuore.Host(), cuore.Host.numa_current()),
        "GraphCompleteOptions": cuore.GraphCompleteOptions(use_node_priority=True),
        "GraphDebugPrintOptions": cuore.GraphDebugPrintOptions(handles=True),
        "Device": cuore.Device("cpu"),
        "DeviceProperties": cuore.Device("cpu").properties,
        "ComputeCapability": cuore.Device("cpu").compute_capability,
        "ParamInfo": kernel.arguments_info[1],
        "Occupancy": kernel.occupancy.max_potential_block_size(0, 128),
        "Timing": cuore.Timing((1.0, 2.0, 4.0), 8, "CPU"),
        "CodeType": cuore.typing.ObjectCodeFormatType("cubin"),
        "CacheInfo": cuore.cache.CacheInfo(Path("cache"), 1, 2, 3, None),
        "functions": (cuore.compile, cuore.zeros, cuore.benchmark, cuore.host_launch, cuore.register),
        "classes": (cuore.Kernel, cuore.Buffer, cuore.GraphBuilder, cuore.utils.StridedMemoryView),
    }
    with tempfile.TemporaryDirectory() as folder:
        found["FileStreamProgramCache"] = FileStreamProgramCache(folder, max_size_bytes=1000)
    try:
        cuore.compile(SCALE)["scael"]
    except KeyError as error:
        found["NameNotFoundError"] = error
    try:
        with cuore.check():
            kernel[1, 2](out, 2)
    except cuore.KernelCheckError as error:
        found["KernelCheckError"] = error
    return found


def version_0_3():
    made = old.Program(SCALE, "c++").compile("cubin")
    return {
        "ObjectCode": made,
        "Kernel": made.get_kernel("scale"),
        "Program": old.Program(SCALE, "c++"),
        "Device": old.Device("cpu"),
        "ProgramOptions": old.ProgramOptions(std="c++17"),
        "EventOptions": old.EventOptions(enable_timing=True, busy_waited_sync=True),
        "LaunchConfig": old.LaunchConfig(grid=4, cluster=2, block=32, cooperative_launch=True),
    }


if __name__ == "__main__":
    FOLDER = Path(__file__).with_name("format1")
    for name, value in (code() | {"arrays": arrays(), "values": values(), "0.3": version_0_3()}).items():
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(value))
    (FOLDER / "module_protocol_2.pickle").write_bytes(pickle.dumps(cuore.compile(SCALE), protocol=2))
