"""cuda.core's modules, the private ones that programs import included, and where cuore has their names."""

_Modules = dict[str, dict[str, str]]

ROOT = "cuda.core"
_OLD_ROOT = "cuda.core.experimental"
_OLD = "cuore.compat.old"
_HELPERS = "cuore.compat.helpers"

VERSIONS = {ROOT: "1.3.1", f"{ROOT}._version": "1.3.1", _OLD_ROOT: "0.3.0"}


def _at(home: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), home)


def _package(root: str, home: str, public: dict[str, str], others: _Modules) -> _Modules:
    """The root has the names of `public`, which are also in the private modules that are its keys."""
    modules = {root: _at(home, " ".join(public.values()))}
    for name in {*public, *others}:
        modules[f"{root}.{name}"] = _at(home, public.get(name, "")) | others.get(name, {})
    return modules


_SHARED_PUBLIC = {
    "_device": "Device",
    "_event": "Event EventOptions",
    "_launch_config": "LaunchConfig",
    "_launcher": "launch",
    "_linker": "Linker LinkerOptions",
    "_memory": "Buffer DeviceMemoryResource LegacyPinnedMemoryResource MemoryResource",
    "_module": "ObjectCode",
    "_program": "Program ProgramOptions",
    "_stream": "Stream StreamOptions",
}
_CUDA_UTILS = (
    _at("cuore", "CUDAError NVRTCError")
    | _at("cuore.runtime.device", "ComputeCapability")
    | _at(_HELPERS, "cast_to_3_tuple driver get_binding_version handle_return nvrtc runtime")
)
_KERNEL_RECORDS = _at("cuore.runtime.kernel", "ParamInfo") | _at(
    "cuore.runtime.occupancy", "MaxPotentialBlockSizeOccupancyResult"
)
_VIEWS = "StridedMemoryView args_viewable_as_strided_memory"
_SHARED_PRIVATE = {
    "_device": _at("cuore.runtime.device_properties", "DeviceProperties"),
    "_dlpack": _at(_HELPERS, "DLDeviceType"),
    "_memoryview": _at("cuore.utils", _VIEWS),
    "_utils": {},
    "_utils.cuda_utils": _CUDA_UTILS,
}

_NEW_MODULES = _package(
    ROOT,
    "cuore",
    _SHARED_PUBLIC
    | {
        "_context": "Context",
        "_host": "Host",
        "_memory": f"{_SHARED_PUBLIC['_memory']} DeviceMemoryResourceOptions GraphMemoryResource "
        "ManagedBuffer ManagedMemoryResource ManagedMemoryResourceOptions "
        "PinnedMemoryResource PinnedMemoryResourceOptions",
        "_module": "Kernel ObjectCode",
        "_stream": "LEGACY_DEFAULT_STREAM PER_THREAD_DEFAULT_STREAM Stream StreamOptions",
        "_utils.cuda_utils": "CUDAError CUDAOutOfMemoryError CUDAWarning NVRTCError",
    },
    _SHARED_PRIVATE
    | {
        "_module": _KERNEL_RECORDS
        | _at("cuore.runtime.kernel_attributes", "KernelAttributes")
        | _at("cuore.runtime.occupancy", "KernelOccupancy"),
        "_stream": _at("cuore.typing", "IsStreamType") | _at(_HELPERS, "default_stream"),
        "_utils.version": _at(_HELPERS, "binding_version driver_version"),
        "_memory._graph_memory_resource": _at("cuore.runtime.graph_memory", "GraphMemoryResourceAttributes"),
        "_memory._memory_pool": _at(_HELPERS, "_MemPoolAttributes"),
        "_version": {},
    },
)
_NEW_MODULES[ROOT] |= _at("cuore", "HOST_COPY_FN host_launch pack_host_copy_args")

_OLD_MODULES = _package(
    _OLD_ROOT,
    _OLD,
    _SHARED_PUBLIC | {"_graph": "Graph GraphBuilder GraphCompleteOptions GraphDebugPrintOptions"},
    _SHARED_PRIVATE
    | {
        "_context": _at("cuore", "Context"),
        "_module": _KERNEL_RECORDS | _at(_OLD, "Kernel KernelAttributes KernelOccupancy"),
        "_stream": _at("cuore", "IsStreamT LEGACY_DEFAULT_STREAM PER_THREAD_DEFAULT_STREAM")
        | _at(_OLD, "default_stream"),
        "utils": _at("cuore.utils", _VIEWS),
    },
)

MODULES = _NEW_MODULES | _OLD_MODULES
"""For each module, the home of each of its names."""

ALIASES = {f"{ROOT}.{name}": f"cuore.{name}" for name in ("graph", "system", "typing", "utils")} | {
    f"{_OLD_ROOT}.system": f"{_OLD}.system"
}
"""The modules that have all the names of one of cuore's."""
