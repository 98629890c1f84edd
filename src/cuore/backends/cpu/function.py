"""One kernel on a CPU device."""

from functools import partial
from math import prod
from typing import TYPE_CHECKING

from cuore.backends.base import Dim3, Entry, FunctionLimits, Slot
from cuore.backends.cpu.attributes import ATTRIBUTES
from cuore.stack import with_room

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cuore.backends.cpu.code import CpuCode
    from cuore.compiler.signature import Parameter
    from cuore.compiler.source import Source

_SHARED_MEMORY_GRANULE = 128
_PORTABLE_CLUSTER_BLOCKS = 8
# Registers never limit a launch here, so a kernel reports the most that would not on a GPU either.
_REGISTERS = ATTRIBUTES["max_registers_per_multiprocessor"] // ATTRIBUTES["max_threads_per_multiprocessor"]


class CpuFunction:
    def __init__(self, code: "CpuCode", name: str) -> None:
        info = with_room(code.module.kernel, name)
        self._code = code
        self._name = name
        self.slots = [Slot(*parameter) for parameter in info.parameters]
        most_threads = prod(info.required_block) if info.required_block else info.max_threads
        self.limits = FunctionLimits(
            static_shared_bytes=info.shared_bytes,
            max_threads=min(most_threads or 1024, ATTRIBUTES["max_threads_per_block"]),
            required_block=info.required_block,
            required_cluster=info.required_cluster,
            needs_cluster=info.explicit_cluster,
        )
        width, height, depth = info.required_cluster or (0, 0, 0)
        self._attributes = {
            "max_threads_per_block": self.limits.max_threads,
            "shared_size_bytes": info.shared_bytes,
            "const_size_bytes": info.const_bytes,
            "local_size_bytes": info.local_bytes,
            "num_regs": _REGISTERS,
            "ptx_version": info.ptx_target,
            "binary_version": 90,
            "max_dynamic_shared_size_bytes": max(
                ATTRIBUTES["max_shared_memory_per_block"] - info.shared_bytes, 0
            ),
            "preferred_shared_memory_carveout": -1,
            "cluster_size_must_be_set": info.explicit_cluster,
            "required_cluster_width": width,
            "required_cluster_height": height,
            "required_cluster_depth": depth,
        }

    @property
    def handle(self) -> int:
        return id(self)

    def attribute(self, name: str) -> int:
        return self._attributes.get(name, 0)

    def prepare(self, block: Dim3, dynamic_shared_bytes: int, cluster_blocks: int) -> Entry:
        image = with_room(self._code.module.specialize, self._name, block)
        self._opt_in(dynamic_shared_bytes, cluster_blocks)
        return Entry(image.address, self._code.data.handle)

    def prepare_checked(
        self,
        block: Dim3,
        dynamic_shared_bytes: int,
        cluster_blocks: int,
        name: str,
        source: "Source | None",
        signature: "Sequence[Parameter] | None",
    ) -> Entry:
        from cuore.backends.cpu.checking.subjects import SUBJECTS, Subject, with_line_information

        code = self._code
        module = code.checked = code.checked or with_line_information(code.module, code.ptx, source)
        SUBJECTS[module.label(self._name)] = Subject(
            name, source, module.kernel(self._name).parameters, signature
        )
        self._opt_in(dynamic_shared_bytes, cluster_blocks)
        image = with_room(partial(module.specialize, checked=True), self._name, block)
        return Entry(image.address, code.data.handle)

    def blocks_per_multiprocessor(self, threads: int, dynamic_shared_bytes: int) -> int:
        self._opt_in(dynamic_shared_bytes)
        warps = -(-threads // 32)
        shared = self.limits.static_shared_bytes + dynamic_shared_bytes
        granules = -(-(shared + ATTRIBUTES["reserved_shared_memory_per_block"]) // _SHARED_MEMORY_GRANULE)
        return min(
            ATTRIBUTES["max_blocks_per_multiprocessor"],
            ATTRIBUTES["max_threads_per_multiprocessor"] // (32 * warps),
            ATTRIBUTES["max_shared_memory_per_multiprocessor"] // (granules * _SHARED_MEMORY_GRANULE),
        )

    def largest_cluster(self, blocks: Dim3, block: Dim3, dynamic_shared_bytes: int) -> int:
        self._opt_in(dynamic_shared_bytes)
        return _PORTABLE_CLUSTER_BLOCKS * (2 if self.attribute("non_portable_cluster_size_allowed") else 1)

    def resident_clusters(self, cluster: Dim3, block: Dim3, dynamic_shared_bytes: int) -> int:
        self._opt_in(dynamic_shared_bytes, prod(cluster))
        resident = self.blocks_per_multiprocessor(prod(block), dynamic_shared_bytes)
        return resident * ATTRIBUTES["multiprocessor_count"] // prod(cluster)

    def _opt_in(self, dynamic_shared_bytes: int, cluster_blocks: int = 1) -> None:
        """Nothing here needs it, but the attributes change as they do on a GPU."""
        for name, value in (
            ("max_dynamic_shared_size_bytes", dynamic_shared_bytes),
            ("non_portable_cluster_size_allowed", cluster_blocks > _PORTABLE_CLUSTER_BLOCKS),
        ):
            self._attributes[name] = max(self.attribute(name), value)
