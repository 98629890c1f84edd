"""`KernelAttributes`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, Self, SupportsIndex, TypeVar, overload

from cuore.runtime.device import Device

if TYPE_CHECKING:
    from cuore.runtime.code.kernel import Kernel

_Value = TypeVar("_Value", int, bool)


class _Attribute(Generic[_Value]):
    def __init__(self, kind: Callable[[int], _Value], doc: str) -> None:
        self._kind: Callable[[int], _Value] = kind
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, view: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, view: "KernelAttributes", owner: type | None = None) -> _Value: ...
    def __get__(self, view: "KernelAttributes | None", owner: type | None = None) -> Self | _Value:
        if view is None:
            return self
        return self._kind(view._kernel._function(Device(view._device)._state.context).attribute(self._name))


class KernelAttributes:
    """A kernel's read-only attributes, on whichever device is current; subscript it for a given one."""

    __slots__ = ("_device", "_kernel")
    _kernel: "Kernel"
    _device: Device | None

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        raise RuntimeError("KernelAttributes cannot be made directly; use Kernel.attributes")

    @classmethod
    def _create(cls, kernel: "Kernel", device: Device | None) -> Self:
        self = object.__new__(cls)
        self._kernel = kernel
        self._device = device
        return self

    def __getitem__(self, device: Device | SupportsIndex | str) -> Self:
        """The attributes on another device. An ordinal counts within the current device's backend."""
        named = Device(device) if isinstance(device, Device | str) else Device()._state.sibling(device).device
        return self._create(self._kernel, named)

    max_threads_per_block = _Attribute(int, "The largest block that the kernel can be launched with.")
    shared_size_bytes = _Attribute(int, "Static shared memory for each block.")
    const_size_bytes = _Attribute(int, "Constant memory that the kernel's module declares.")
    local_size_bytes = _Attribute(int, "Local memory for each thread.")
    num_regs = _Attribute(int, "Registers for each thread. The CPU device gives an H100's figure.")
    ptx_version = _Attribute(int, "The virtual architecture that it was compiled for, such as 90.")
    binary_version = _Attribute(int, "The architecture of its machine code, such as 90.")
    cache_mode_ca = _Attribute(bool, "Whether it was assembled with --dlcm=ca.")
    max_dynamic_shared_size_bytes = _Attribute(
        int, "The dynamic shared memory allowed so far. A launch or query that needs more raises it."
    )
    preferred_shared_memory_carveout = _Attribute(int, "The percentage of L1 wanted as shared memory, or -1.")
    cluster_size_must_be_set = _Attribute(bool, "Whether it runs in clusters only.")
    required_cluster_width = _Attribute(int, "The cluster's size in x that its code sets, or 0.")
    required_cluster_height = _Attribute(int, "The same in y.")
    required_cluster_depth = _Attribute(int, "The same in z.")
    non_portable_cluster_size_allowed = _Attribute(
        bool, "Whether clusters of over 8 blocks are allowed so far. A launch or query of one sets it."
    )
    cluster_scheduling_policy_preference = _Attribute(int, "A CUclusterSchedulingPolicy.")
    device_node_update_supported = _Attribute(bool, "Whether device code can update its graph nodes.")

    def __repr__(self) -> str:
        names = (name for name, member in vars(KernelAttributes).items() if isinstance(member, _Attribute))
        view = KernelAttributes._create(self._kernel, self._device)
        return f"KernelAttributes({', '.join(f'{name}={getattr(view, name)}' for name in names)})"
