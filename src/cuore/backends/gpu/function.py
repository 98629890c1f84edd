"""One kernel on a GPU."""

import re
import threading
from functools import cached_property
from itertools import count
from math import prod
from typing import TYPE_CHECKING

from cuda.bindings import driver

from cuore import _native
from cuore.backends.base import Dim3, Entry, FunctionLimits, Slot
from cuore.backends.gpu.calls import check, entered
from cuore.errors import OccupancyError

if TYPE_CHECKING:
    from cuore.backends.gpu.code import GpuCode

_PORTABLE_CLUSTER_BLOCKS = 8
_INVALID_VALUE = driver.CUresult.CUDA_ERROR_INVALID_VALUE


class GpuFunction:
    """`code` is None for a kernel that another library loaded."""

    # Several objects may stand for one function, and none may lower a limit that another has raised.
    _opt_in_lock = threading.Lock()

    def __init__(
        self, context: _native.Context, code: "GpuCode | None", name: str, kernel: driver.CUkernel
    ) -> None:
        self._context = context
        self._code = code
        self._name = name
        self._kernel = kernel
        with entered(context):
            self._function = check(driver.cuKernelGetFunction(kernel), f"loading {name}")

    @property
    def handle(self) -> int:
        return int(self._kernel)

    @cached_property
    def slots(self) -> list[Slot]:
        declarations = self._declaration[0].split(".param")[1:]
        floats = [bool(re.search(r"\.f(16|32|64)\b", text)) and "[" not in text for text in declarations]
        slots = []
        for index in count():
            with entered(self._context):
                result = driver.cuKernelGetParamInfo(self._kernel, index)
            if result[0] == _INVALID_VALUE:
                break
            offset, size = check(result, f"reading the parameters of {self._name}")
            is_declared = index < len(floats)
            is_aggregate = is_declared and "[" in declarations[index]
            slots.append(Slot(offset, size, floats[index] if is_declared else None, is_aggregate))
        return slots

    @cached_property
    def limits(self) -> FunctionLimits:
        width, height, depth = (
            self.attribute(f"required_cluster_{axis}") for axis in ("width", "height", "depth")
        )
        return FunctionLimits(
            static_shared_bytes=self.attribute("shared_size_bytes"),
            max_threads=self.attribute("max_threads_per_block"),
            required_block=self._required_block(),
            required_cluster=(width, height, depth) if width else None,
            needs_cluster=bool(self.attribute("cluster_size_must_be_set")),
        )

    def attribute(self, name: str) -> int:
        attribute = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name.upper()}", None)
        if attribute is None:  # The bindings are older than the attribute.
            return 0
        with entered(self._context):
            result = driver.cuFuncGetAttribute(attribute, self._function)
        return 0 if result[0] == _INVALID_VALUE else int(check(result, f"inspecting {self._name}"))

    def prepare(self, block: Dim3, dynamic_shared_bytes: int, cluster_blocks: int, blocks: int = 0) -> Entry:
        self._opt_in(dynamic_shared_bytes, cluster_blocks)
        return Entry(int(self._function), 0)

    def instrumented(self, tool: str, source: object) -> None:
        return None

    def blocks_per_multiprocessor(self, threads: int, dynamic_shared_bytes: int) -> int:
        self._opt_in(dynamic_shared_bytes)
        return self._occupancy("cuOccupancyMaxActiveBlocksPerMultiprocessor", threads, dynamic_shared_bytes)

    def largest_cluster(self, blocks: Dim3, block: Dim3, dynamic_shared_bytes: int) -> int:
        self._opt_in(dynamic_shared_bytes)
        config = _launch_config(blocks, block, dynamic_shared_bytes)
        return self._occupancy("cuOccupancyMaxPotentialClusterSize", config)

    def resident_clusters(self, cluster: Dim3, block: Dim3, dynamic_shared_bytes: int) -> int:
        self._opt_in(dynamic_shared_bytes, prod(cluster))
        attribute = driver.CUlaunchAttribute()
        attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = attribute.value.clusterDim
        size.x, size.y, size.z = cluster
        config = _launch_config(cluster, block, dynamic_shared_bytes)
        config.attrs, config.numAttrs = [attribute], 1
        return self._occupancy("cuOccupancyMaxActiveClusters", config)

    @cached_property
    def _declaration(self) -> tuple[str, str]:
        """The text of the kernel's parameters and of its directives: what the driver does not tell."""
        ptx = self._code.ptx if self._code else None
        entry = re.search(rf"\.entry\s+{re.escape(self._name)}\s*\(([^)]*)\)([^{{;]*)", ptx or "")
        return (entry[1], entry[2]) if entry else ("", "")

    def _required_block(self) -> Dim3 | None:
        required = re.search(r"\.reqntid\s+(\d+)(?:\s*,\s*(\d+))?(?:\s*,\s*(\d+))?", self._declaration[1])
        return (int(required[1]), int(required[2] or 1), int(required[3] or 1)) if required else None

    def _occupancy(self, query: str, *arguments: object) -> int:
        with entered(self._context):
            result = getattr(driver, query)(self._function, *arguments)
        return int(check(result, f"finding the occupancy of {self._name}", OccupancyError))

    def _opt_in(self, dynamic_shared_bytes: int, cluster_blocks: int = 1) -> None:
        self._raise_to("max_dynamic_shared_size_bytes", dynamic_shared_bytes)
        self._raise_to("non_portable_cluster_size_allowed", cluster_blocks > _PORTABLE_CLUSTER_BLOCKS)

    def _raise_to(self, name: str, value: int) -> None:
        with self._opt_in_lock:
            if value and value > self.attribute(name):
                attribute = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name.upper()}")
                with entered(self._context):
                    result = driver.cuFuncSetAttribute(self._function, attribute, int(value))
                check(result, f"configuring {self._name}")


def _launch_config(blocks: Dim3, block: Dim3, dynamic_shared_bytes: int) -> driver.CUlaunchConfig:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = blocks
    config.blockDimX, config.blockDimY, config.blockDimZ = block
    config.sharedMemBytes = dynamic_shared_bytes
    return config
