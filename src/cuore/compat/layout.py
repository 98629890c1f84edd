"""The modules of cuda.core 1.x, the private ones that programs import too, and the homes of their names."""

ROOT = "cuda.core"
VERSION = "1.3.1"

ALIASES = ("checkpoint", "experimental", "graph", "system", "texture", "typing", "utils")
"""The submodules of `cuda.core` that are cuore's of the same name, with all that is under them."""

_HELPERS = "cuore.compat.helpers"


def _at(home: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), home)


# The names of the root, by the private module that also has them.
_PUBLIC = {
    "_context": "Context ContextOptions",
    "_device": "Device",
    "_device_resources": "DeviceResources SMResource SMResourceOptions "
    "WorkqueueResource WorkqueueResourceOptions",
    "_event": "Event EventOptions",
    "_graphics": "GraphicsResource",
    "_host": "Host",
    "_launch_config": "LaunchConfig",
    "_launcher": "launch",
    "_linker": "Linker LinkerOptions",
    "_memory": "Buffer DeviceMemoryResource DeviceMemoryResourceOptions GraphMemoryResource "
    "LegacyPinnedMemoryResource ManagedBuffer ManagedMemoryResource ManagedMemoryResourceOptions "
    "MemoryResource PinnedMemoryResource PinnedMemoryResourceOptions VirtualMemoryBuffer "
    "VirtualMemoryResource VirtualMemoryResourceOptions",
    "_module": "Kernel ObjectCode",
    "_program": "Program ProgramOptions",
    "_stream": "LEGACY_DEFAULT_STREAM PER_THREAD_DEFAULT_STREAM Stream StreamOptions",
    "_tensor_map": "TensorMapDescriptor TensorMapDescriptorOptions",
    "_utils.cuda_utils": "CUDAError CUDAOutOfMemoryError CUDAWarning NVRTCError",
}
_PRIVATE = {
    "_device": _at("cuore.runtime.device_properties", "DeviceProperties"),
    "_dlpack": _at(_HELPERS, "DLDeviceType"),
    "_event": _at("cuore.runtime.event", "IPCEventDescriptor"),
    "_memory._graph_memory_resource": _at("cuore.runtime.graphs.memory", "GraphMemoryResourceAttributes"),
    "_memory._ipc": _at("cuore.runtime.memory.ipc", "IPCAllocationHandle IPCBufferDescriptor")
    | _at("cuore.runtime.memory.virtual", "VirtualMemoryFdBufferDescriptor"),
    "_memory._memory_pool": _at(_HELPERS, "_MemPoolAttributes"),
    "_memoryview": _at("cuore.utils", "StridedMemoryView args_viewable_as_strided_memory"),
    "_module": _at("cuore.runtime.code.kernel", "ParamInfo")
    | _at("cuore.runtime.code.kernel_attributes", "KernelAttributes")
    | _at("cuore.runtime.code.occupancy", "KernelOccupancy MaxPotentialBlockSizeOccupancyResult"),
    "_stream": _at("cuore.typing", "IsStreamType") | _at(_HELPERS, "default_stream"),
    "_tensor_map": _at("cuore", "TensorMapDataType TensorMapInterleave TensorMapL2Promotion")
    | _at("cuore", "TensorMapOOBFill TensorMapSwizzle"),
    "_utils": {},
    "_utils.cuda_utils": _at("cuore.runtime.device", "ComputeCapability")
    | _at(_HELPERS, "cast_to_3_tuple driver get_binding_version handle_return nvrtc runtime"),
    "_utils.version": _at(_HELPERS, "binding_version driver_version"),
    "_version": {},
}

MODULES = {
    ROOT: _at("cuore", " ".join([*_PUBLIC.values(), "HOST_COPY_FN host_launch pack_host_copy_args"])),
    **{
        f"{ROOT}.{name}": _at("cuore", _PUBLIC.get(name, "")) | _PRIVATE.get(name, {})
        for name in (*_PUBLIC, *_PRIVATE)
    },
}
"""For each other module, the home of each of its names."""
