"""Devices, their properties and their limits."""

import ctypes
import re
from typing import cast, get_args

from cuore.backends.base import Limit
from cuore.capi import cdata, state
from cuore.capi.calls.memory import total_bytes
from cuore.capi.calls.streams import finish_device
from cuore.capi.handlers import api
from cuore.status import Status

_UNSUPPORTED_LIMIT = 215
# The fields of cudaDeviceProp that are not spelt with the letters of the driver's attribute.
_FIELDS = {
    "accessPolicyMaxWindowSize": "max_access_policy_window_size",
    "deviceNumaConfig": "numa_config",
    "deviceNumaId": "numa_id",
    "deviceOverlap": "gpu_overlap",
    "hostRegisterReadOnlySupported": "read_only_host_register_supported",
    "isMultiGpuBoard": "multi_gpu_board",
    "kernelExecTimeoutEnabled": "kernel_exec_timeout",
    "major": "compute_capability_major",
    "maxGridSize": "max_grid_dim_x max_grid_dim_y max_grid_dim_z",
    "maxThreadsDim": "max_block_dim_x max_block_dim_y max_block_dim_z",
    "memPitch": "max_pitch",
    "memoryBusWidth": "global_memory_bus_width",
    "memoryPoolSupportedHandleTypes": "mempool_supported_handle_types",
    "minor": "compute_capability_minor",
    "persistingL2CacheMaxSize": "max_persisting_l2_cache_size",
    "regsPerBlock": "max_registers_per_block",
    "regsPerMultiprocessor": "max_registers_per_multiprocessor",
    "reservedSharedMemPerBlock": "reserved_shared_memory_per_block",
    "sharedMemPerBlock": "max_shared_memory_per_block",
    "sharedMemPerBlockOptin": "max_shared_memory_per_block_optin",
    "sharedMemPerMultiprocessor": "max_shared_memory_per_multiprocessor",
    "totalConstMem": "total_constant_memory",
}
_IMAGE_LIMIT = re.compile(r"max(Texture|Surface)(\dD|Cubemap)(\w*)")


def _attributes() -> dict[str, int]:
    """The runtime's numbers are the driver's."""
    return cdata.members("CUdevice_attribute_enum", "CU_DEVICE_ATTRIBUTE_")


def _attributes_of(field: str, known: dict[str, str]) -> list[str]:
    if not (match := _IMAGE_LIMIT.fullmatch(field)):
        return _FIELDS.get(field, known.get(field.lower(), "")).split()
    kind, rank, form = map(str.lower, match.groups())
    axes = ["width", "height", "depth"][: 1 if rank == "cubemap" else int(rank[0])]
    axes += {"layered": ["layers"], "linear": ["pitch"] * (rank == "2d")}.get(form, [])
    before, after = {"": ("", ""), "alt": ("", "_alternate"), "mipmap": ("mipmapped_", "")}.get(
        form, (f"{form}_", "")
    )
    return [f"maximum_{kind}{rank}_{before}{axis}{after}" for axis in axes]


@api("cudaGetDeviceCount cuDeviceGetCount", needs_context=False)
def count_devices(out: int) -> None:
    cdata.put_int(out, state.device_count())


@api("cuDeviceGet", needs_context=False)
def get_device(out: int, ordinal: int) -> None:
    cdata.put_int(out, state.device(ordinal).device_id)


@api("cudaChooseDevice", needs_context=False)
def choose_device(out: int, wanted: int) -> None:
    cdata.put_int(out, 0)


@api("cudaGetDeviceProperties", needs_context=False)
def get_properties(out: int, ordinal: int) -> None:
    hardware, properties = state.device(ordinal)._hardware, cdata.cleared("cudaDeviceProp", out)
    known = {name.replace("_", ""): name for name in _attributes()}
    for field, kind in properties._fields_:
        values = [hardware.attribute(name) for name in _attributes_of(field, known)]
        if values:
            setattr(properties, field, kind(*values) if issubclass(kind, ctypes.Array) else values[0])
    cdata.put_text(ctypes.addressof(properties.name), len(properties.name), hardware.name)
    cdata.put_bytes(ctypes.addressof(properties.uuid), hardware.uuid)
    properties.totalGlobalMem = total_bytes(ordinal)


@api("cudaDeviceGetAttribute cuDeviceGetAttribute", needs_context=False)
def get_attribute(out: int, attribute: int, ordinal: int) -> None:
    hardware = state.device(ordinal)._hardware
    if not 0 < attribute < max(_attributes().values()):
        raise Status.INVALID_VALUE.error(f"{attribute} is not an attribute of a device")
    # Some have an old name too, and the device gives 0 for a name that it does not know.
    values = (hardware.attribute(name) for name, number in _attributes().items() if number == attribute)
    cdata.put_int(out, next(filter(None, values), 0))


@api("cuDeviceComputeCapability", needs_context=False)
def get_capability(major: int, minor: int, ordinal: int) -> None:
    for out, value in zip((major, minor), state.device(ordinal).compute_capability, strict=True):
        cdata.put_int(out, value)


@api("cuDeviceGetName", needs_context=False)
def get_name(out: int, room: int, ordinal: int) -> None:
    cdata.put_text(out, room, state.device(ordinal).name)


@api("cuDeviceGetUuid", needs_context=False)
def get_uuid(out: int, ordinal: int) -> None:
    cdata.put_bytes(out, state.device(ordinal)._hardware.uuid)


@api("cudaDeviceGetPCIBusId cuDeviceGetPCIBusId", needs_context=False)
def get_bus(out: int, room: int, ordinal: int) -> None:
    cdata.put_text(out, room, state.device(ordinal).pci_bus_id)


@api("cudaDeviceGetByPCIBusId cuDeviceGetByPCIBusId", needs_context=False)
def find_by_bus(out: int, bus: int) -> None:
    buses = [state.device(each).pci_bus_id for each in range(state.device_count())]
    get_device(out, next((i for i, each in enumerate(buses) if each.endswith(cdata.text(bus).upper())), -1))


@api("cuDeviceTotalMem", needs_context=False)
def get_total_memory(out: int, ordinal: int) -> None:
    cdata.put_word(out, total_bytes(ordinal))


def _limit(number: int) -> Limit:
    name = cdata.name_of("CUlimit_enum", "CU_LIMIT_", number)
    if name not in get_args(Limit):
        raise state.failure(_UNSUPPORTED_LIMIT, f"the device has no {name}")
    return cast("Limit", name)


@api("cudaDeviceGetLimit cuCtxGetLimit")
def get_limit(out: int, limit: int) -> None:
    cdata.put_word(out, state.current().device.get_limit(_limit(limit)))


@api("cudaDeviceSetLimit cuCtxSetLimit")
def set_limit(limit: int, value: int) -> None:
    finish_device()
    state.current().device.set_limit(_limit(limit), value)


def _add_setting(name: str, default: int) -> None:
    @api(f"cudaDeviceSet{name} cuCtxSet{name}")
    def set_value(value: int) -> None:
        state.current().settings[name] = value

    @api(f"cudaDeviceGet{name} cuCtxGet{name}")
    def get_value(out: int) -> None:
        cdata.put_int(out, state.current().settings.get(name, default))


_add_setting("CacheConfig", 0)
_add_setting("SharedMemConfig", 1)


@api("cudaProfilerStart cudaProfilerStop cuProfilerStart cuProfilerStop")
@api("cudaCtxResetPersistingL2Cache cuCtxResetPersistingL2Cache")
def do_nothing() -> None:
    """There is no attached profiler, and no cache that persists."""


@api("cudaDeviceCanAccessPeer cuDeviceCanAccessPeer", needs_context=False)
def can_access_peer(out: int, ordinal: int, peer: int) -> None:
    cdata.put_int(out, state.device(ordinal).can_access_peer(state.device(peer)) and ordinal != peer)


@api("cudaDeviceGetP2PAttribute cuDeviceGetP2PAttribute", needs_context=False)
def get_peer_attribute(out: int, attribute: int, ordinal: int, peer: int) -> None:
    name = cdata.name_of("CUdevice_P2PAttribute_enum", "CU_DEVICE_P2P_ATTRIBUTE_", attribute)
    if state.device(ordinal) is state.device(peer):
        raise Status.INVALID_DEVICE.error("a device is not its own peer")
    cdata.put_int(out, name in ("access_supported", "native_atomic_supported"))


@api("cudaGetDriverEntryPoint cudaGetDriverEntryPointByVersion", needs_context=False)
def get_driver_function(name: int, out: int, *rest: int) -> int:
    *version, flags, outcome = rest
    flags = flags or state.THREAD.default_stream
    driver = ctypes.CDLL(state.Process.core._name.rpartition("/")[0] + "/libcuda.so.1")
    words = (name, out, *(version or [state.Process.version]), flags, outcome)
    return int(driver.cuGetProcAddress_v2(*map(ctypes.c_ulong, words)))


@api("cuInit", needs_context=False)
def initialize(flags: int) -> None:
    if flags:
        raise Status.INVALID_VALUE.error("the flags must be 0")
