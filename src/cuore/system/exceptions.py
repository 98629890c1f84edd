"""An error for each of NVML's statuses. The CPU device raises the same ones."""

from cuore.errors import CUDAError, UnsupportedError


class NvmlError(CUDAError):
    """The base of this module's errors. `status` is the nvmlReturn_t."""

    status = 999


class UninitializedError(NvmlError):
    """NVML has not been started."""

    status = 1


class InvalidArgumentError(NvmlError):
    """An argument is out of range."""

    status = 2


class NotSupportedError(NvmlError, UnsupportedError):
    """The device has no such thing."""

    status = 3


class NoPermissionError(NvmlError):
    """This user may not do that."""

    status = 4


class AlreadyInitializedError(NvmlError):
    """NVML has been started before."""

    status = 5


class NotFoundError(NvmlError):
    """Nothing matches."""

    status = 6


class InsufficientSizeError(NvmlError):
    """A buffer is too small."""

    status = 7


class InsufficientPowerError(NvmlError):
    """The device's power cables are not attached."""

    status = 8


class DriverNotLoadedError(NvmlError):
    """NVIDIA's driver is not loaded."""

    status = 9


class NvmlTimeoutError(NvmlError):
    """The time ran out."""

    status = 10


class IrqIssueError(NvmlError):
    """The kernel has trouble with the device's interrupts."""

    status = 11


class LibraryNotFoundError(NvmlError):
    """NVML, or `cuda.bindings.nvml`, is not installed."""

    status = 12


class FunctionNotFoundError(NvmlError):
    """The installed NVML lacks the function."""

    status = 13


class CorruptedInforomError(NvmlError):
    """The device's InfoROM is damaged."""

    status = 14


class GpuIsLostError(NvmlError):
    """The device has fallen off the bus."""

    status = 15


class ResetRequiredError(NvmlError):
    """The device must be reset."""

    status = 16


class OperatingSystemError(NvmlError):
    """The operating system blocks the device."""

    status = 17


class LibRmVersionMismatchError(NvmlError):
    """NVML and the driver are of different versions."""

    status = 18


class InUseError(NvmlError):
    """The device is in use."""

    status = 19


class NvmlMemoryError(NvmlError):
    """Memory ran out."""

    status = 20


class NoDataError(NvmlError):
    """There are no data."""

    status = 21


class VgpuEccNotSupportedError(NvmlError):
    """A virtual GPU cannot do that with ECC on."""

    status = 22


class InsufficientResourcesError(NvmlError):
    """Something other than memory ran out."""

    status = 23


class FreqNotSupportedError(NvmlError):
    """The device has no such frequency."""

    status = 24


class ArgumentVersionMismatchError(NvmlError):
    """The driver does not know a structure's version."""

    status = 25


class DeprecatedError(NvmlError):
    """The function has been withdrawn."""

    status = 26


class NotReadyError(NvmlError):
    """The system is not ready."""

    status = 27


class GpuNotFoundError(NvmlError):
    """There is no GPU."""

    status = 28


class InvalidStateError(NvmlError):
    """The device is not in a state that allows this."""

    status = 29


class ResetTypeNotSupportedError(NvmlError):
    """The device has no such reset."""

    status = 30


class UnknownError(NvmlError):
    """NVML gave a status that it does not explain."""

    status = 999


TimeoutError = NvmlTimeoutError  # noqa: A001
MemoryError = NvmlMemoryError  # noqa: A001

BY_STATUS = {error.status: error for error in NvmlError.__subclasses__()}
