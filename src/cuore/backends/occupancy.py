"""How many blocks one multiprocessor holds, on the GPU that the CPU device presents."""

from cuore.backends.cpu.attributes import ATTRIBUTES

MOST_WARPS = ATTRIBUTES["max_threads_per_multiprocessor"] // 32
_SHARED_MEMORY_GRANULE = 128
# A multiprocessor's registers lie in four partitions, and a warp takes its own from one of them.
_PARTITIONS, _REGISTER_GRANULE = 4, 256


def warps_with_registers(registers: int) -> int:
    """How many warps there are registers for, if each thread needs so many."""
    taken = -(-32 * max(registers, 1) // _REGISTER_GRANULE) * _REGISTER_GRANULE
    return ATTRIBUTES["max_registers_per_multiprocessor"] // _PARTITIONS // taken * _PARTITIONS


def block_limits(threads: int, shared_bytes: int, registers: int = 0) -> dict[str, int]:
    """The blocks that each resource has room for."""
    warps = -(-threads // 32)
    granules = -(-(shared_bytes + ATTRIBUTES["reserved_shared_memory_per_block"]) // _SHARED_MEMORY_GRANULE)
    return {
        "warps": MOST_WARPS // warps,
        "blocks": ATTRIBUTES["max_blocks_per_multiprocessor"],
        "registers": warps_with_registers(registers) // warps,
        "shared memory": ATTRIBUTES["max_shared_memory_per_multiprocessor"]
        // (granules * _SHARED_MEMORY_GRANULE),
    }
