import cuda.pathfinder
import numpy as np
import pytest

CHILD = "__global__ void add(int* p, int n) { p[threadIdx.x] = p[threadIdx.x] * 10 + n; }"
PARENT = """
__global__ void add(int* p, int n);
extern "C" __global__ void parent(int* p, int threads) {
    add<<<1, threads, 0, cudaStreamTailLaunch>>>(p, 3);
    add<<<1, threads>>>(p, 1);
    add<<<1, 1>>>(p, 2);
}"""


@pytest.mark.parametrize("code_type", ["ptx", "cubin", "ltoir"])
def test_a_parent_and_its_child_are_linked_with_the_device_runtime(core, bench, code_type):
    if not hasattr(cuda.pathfinder, "find_static_lib"):
        pytest.skip("needs a cuda-pathfinder that finds cudadevrt")
    is_lto = code_type == "ltoir"
    options = {"relocatable_device_code": True, "link_time_optimization": is_lto or None}
    parts = [bench.compile(source, code_type, **options) for source in (PARENT, CHILD)]
    library = core.ObjectCode.from_library(cuda.pathfinder.find_static_lib("cudadevrt"))
    linker = core.Linker(
        *parts, library, options=core.LinkerOptions(arch=bench.arch, link_time_optimization=is_lto or None)
    )
    buffer = bench.upload([0] * 4)
    bench.launch(linker.link("cubin").get_kernel("parent"), buffer, np.int32(3))
    assert bench.download(buffer) == [123, 13, 13, 0]
