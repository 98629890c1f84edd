"""`Kernel`."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, NamedTuple, Self, SupportsInt
from weakref import WeakKeyDictionary, WeakValueDictionary

from cuore import _native
from cuore.backends.base import Dim3, Function
from cuore.errors import ArgumentError, InvalidValueError
from cuore.runtime.arguments import PackedParameter, packed_parameters
from cuore.runtime.context import Context
from cuore.runtime.cover import Cover
from cuore.runtime.foreign_kernel import ForeignLibrary
from cuore.runtime.kernel_attributes import KernelAttributes
from cuore.runtime.launch_limits import broken_limit
from cuore.runtime.library import Library
from cuore.runtime.occupancy import KernelOccupancy
from cuore.runtime.session import Session
from cuore.typing import IsStreamType

if TYPE_CHECKING:
    from cuore.compiler.signature import Parameter
    from cuore.runtime.object_code import ObjectCode

    SignatureSource = Callable[[], Sequence[Parameter] | None]

_BY_HANDLE: "WeakValueDictionary[int, Kernel]" = WeakValueDictionary()


class ParamInfo(NamedTuple):
    offset: int
    size: int


class _Plan(NamedTuple):
    """What native/launch.cpp keeps, to repeat a shape of launch with no Python."""

    function: int
    module_data: int
    code: Function
    cluster: Dim3 | None
    most_blocks: int | None
    name: str
    parameters: tuple[PackedParameter, ...]


class Kernel(_native.Kernel):
    """A `__global__` function, which runs on any device.

    Pass it to `launch`, or call `kernel[grid, block, stream, shmem](*args)`. The last two are optional; with
    no stream, it runs on the current device's default stream.
    """

    _library: Library | ForeignLibrary
    _lowered_name: str
    _display_name: str
    _find_signature: "SignatureSource | None"
    _session: Session
    _functions: WeakKeyDictionary[Context, Function]
    _origin: tuple[Callable[..., "Kernel"], tuple[object, ...]] | None = None  # how a pickle makes it again

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        raise RuntimeError("a Kernel cannot be made directly; use ObjectCode.get_kernel() or cuore.compile()")

    @classmethod
    def _create(
        cls,
        library: Library,
        lowered_name: str,
        display_name: str,
        signature: "SignatureSource | None" = None,
        *,
        load: bool = True,
    ) -> Self:
        """`load` loads the kernel on the current device now. `signature` is called at the first launch."""
        context = _native.current_context()
        self = _native.Kernel.__new__(cls)
        self._library = library
        self._lowered_name = lowered_name
        self._display_name = display_name
        self._find_signature = signature
        self._session = context._state.session
        self._functions = WeakKeyDictionary()
        if load:
            self._function(context)
        return self

    @staticmethod
    def from_handle(handle: SupportsInt, mod: "ObjectCode | None" = None) -> "Kernel":
        """The Kernel of a CUkernel. Another library's must stay loaded, which keeping `mod` may ensure."""
        if not hasattr(handle, "__int__") or isinstance(handle, float):
            raise TypeError(f"a kernel's handle is an integer, not {type(handle).__name__}")
        if (known := _BY_HANDLE.get(int(handle))) is not None and not known._is_stale:
            return known
        context = _native.current_context()
        self = _native.Kernel.__new__(Kernel)
        self._library = ForeignLibrary(int(handle), mod)
        self._lowered_name = self._display_name = self._library.on(context).kernel_names[0]
        self._find_signature = None
        self._session = context._state.session
        self._functions = WeakKeyDictionary()
        return self

    @property
    def name(self) -> str:
        """Its name in C++, with any template arguments."""
        return self._display_name

    @property
    def handle(self) -> int:
        """The CUkernel."""
        handle = self._function().handle
        _BY_HANDLE[handle] = self
        return handle

    @property
    def attributes(self) -> KernelAttributes:
        """What the kernel's code needs on the current device; `attributes[device]` is for another."""
        return KernelAttributes._create(self, None)

    @property
    def occupancy(self) -> KernelOccupancy:
        """How much of a launch the current device holds at once."""
        return KernelOccupancy._create(self)

    @property
    def num_arguments(self) -> int:
        """The number of its parameters."""
        return len(self._function().slots)

    @property
    def arguments_info(self) -> list[ParamInfo]:
        """Where each parameter lies among the packed arguments, in bytes."""
        return [ParamInfo(slot.offset, slot.size) for slot in self._function().slots]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Kernel):
            return NotImplemented
        return self._library is other._library and self._lowered_name == other._lowered_name

    def __hash__(self) -> int:
        return hash(self._lowered_name)

    def __call__(self, *args: object) -> None:
        raise TypeError(f"a launch needs a grid and a block; write {self.name}[grid, block](...)")

    def __repr__(self) -> str:
        if self._signature is None or self.name.endswith(")"):
            return f"<Kernel {self.name}>"
        return f"<Kernel {self.name}({', '.join(parameter.spelling for parameter in self._signature)})>"

    def __reduce__(self) -> tuple[Callable[..., "Kernel"], tuple[object, ...]]:
        if self._origin is None:
            raise TypeError(f"{self.name} came from a handle, which means nothing to another process")
        return self._origin

    @property
    def _is_stale(self) -> bool:
        return self._session.is_closed

    @cached_property
    def _signature(self) -> "Sequence[Parameter] | None":
        return self._find_signature() if self._find_signature else None

    def _function(self, context: Context | None = None) -> Function:
        self._session.require_live()
        context = context or _native.current_context()
        if context not in self._functions:
            code = self._library.on(context)
            function = code.function(self._lowered_name)
            if function is None:
                names = get_close_matches(self._lowered_name, code.kernel_names, n=20, cutoff=0)
                raise InvalidValueError(
                    f"there is no kernel named {self.name!r}; the code has {', '.join(names) or 'none'}",
                    code=500,
                    name="CUDA_ERROR_NOT_FOUND",
                )
            self._functions.setdefault(context, function)
        return self._functions[context]

    def _plan(
        self, context: Context, block: Dim3, shared_bytes: int, cluster: Dim3 | None, cooperative: bool
    ) -> _Plan:
        function, device = self._function(context), context._state.hardware
        if problem := broken_limit(device, function.limits, block, shared_bytes, cluster):
            raise InvalidValueError(f"{self.name}: {problem}", code=1, name="CUDA_ERROR_INVALID_VALUE")
        cluster = cluster or function.limits.required_cluster
        shape = block, shared_bytes, prod(cluster or ())
        if _native.is_checking():
            handle, module_data = function.prepare_checked(
                *shape, self.name, self._library.source, self._signature
            )
        else:
            handle, module_data = function.prepare(*shape)
        most_blocks = None
        if cooperative and cluster:
            most_blocks = function.resident_clusters(cluster, block, shared_bytes) * prod(cluster)
        elif cooperative:
            resident = function.blocks_per_multiprocessor(prod(block), shared_bytes)
            most_blocks = resident * device.attribute("multiprocessor_count")
        parameters = packed_parameters(function.slots, self._signature)
        return _Plan(handle, module_data, function, cluster, most_blocks, self.name, parameters)

    @cached_property
    def _covers(self) -> dict[tuple[int, int], Cover]:
        return {}

    def _cover(self, context: Context, shared_bytes: int) -> Cover:
        key = context._native.handle, shared_bytes
        if key not in self._covers:
            self._covers[key] = Cover(self._function(context), context._state.hardware, shared_bytes)
        return self._covers[key]

    def _threads_for_counts(self, context: Context, shared_bytes: int) -> int:
        return self._cover(context, shared_bytes).threads_for_counts

    def _over(
        self, context: Context, shape: object, stream: IsStreamType | None, shared_bytes: int
    ) -> Callable[..., None]:
        """`over`, for the shapes that native code leaves."""
        launch = self._cover(context, shared_bytes).launch_shape(shape)
        return self[launch[0], launch[1], stream, shared_bytes] if launch else self._launch_nothing

    def _launch_nothing(self, *args: object) -> None:
        if len(args) != self.num_arguments:
            raise ArgumentError(
                f"{self.name}: expected {self.num_arguments} arguments, got {len(args)}",
                code=1,
                name="CUDA_ERROR_INVALID_VALUE",
            )
