"""The limits on a launch's shape. Both backends check them here, and so refuse in the same words."""

from math import prod

from cuore.backends.base import BackendDevice, Dim3, FunctionLimits

_MOST_CLUSTER_BLOCKS = 16


def broken_limit(
    device: BackendDevice, kernel: FunctionLimits, block: Dim3, shared_bytes: int, cluster: Dim3 | None
) -> str | None:
    """What is wrong with launching `kernel` in this shape, if anything."""
    return (
        _check_block(device, kernel, block)
        or _check_shared_memory(device, kernel, shared_bytes)
        or _check_cluster(device, kernel, cluster)
    )


def _check_block(device: BackendDevice, kernel: FunctionLimits, block: Dim3) -> str | None:
    threads, most = prod(block), device.attribute("max_threads_per_block")
    if threads > most:
        return f"the block {block} has {threads} threads; the device's limit is {most}"
    for axis, size in zip("xyz", block, strict=True):
        if size > (most := device.attribute(f"max_block_dim_{axis}")):
            return f"the block has {size} threads in {axis}; the device's limit is {most}"
    if threads > kernel.max_threads:
        return f"the block {block} has {threads} threads; the kernel's bounds allow {kernel.max_threads}"
    if kernel.required_block not in (None, block):
        return f"the block is {block}, but the kernel requires {kernel.required_block}"
    return None


def _check_shared_memory(device: BackendDevice, kernel: FunctionLimits, dynamic: int) -> str | None:
    static, most = kernel.static_shared_bytes, device.attribute("max_shared_memory_per_block_optin")
    if static + dynamic > most:
        return (
            f"a block needs {static + dynamic} bytes of shared memory ({static} static, {dynamic} dynamic); "
            f"the device's limit is {most}"
        )
    return None


def _check_cluster(device: BackendDevice, kernel: FunctionLimits, given: Dim3 | None) -> str | None:
    cluster = given or kernel.required_cluster
    if cluster is None:
        return (
            "the kernel must be launched in clusters; set LaunchConfig's cluster"
            if kernel.needs_cluster
            else None
        )
    if not device.attribute("cluster_launch"):
        return "clusters need a device of compute capability 9.0 or later"
    if kernel.required_cluster not in (None, cluster):
        return f"the cluster is {cluster}, but the kernel requires {kernel.required_cluster}"
    if prod(cluster) > _MOST_CLUSTER_BLOCKS:
        return (
            f"the cluster {cluster} has {prod(cluster)} blocks; the device's limit is {_MOST_CLUSTER_BLOCKS}"
        )
    return None
