"""`CopyOptions`."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from cuore.errors import InvalidValueError
from cuore.runtime.options import Options

if TYPE_CHECKING:
    from cuore.runtime.device import Device
    from cuore.runtime.memory.host import Host


class MemcpySrcAccessOrder(StrEnum):
    """When a copy may read its source."""

    STREAM = "stream"
    DURING_API_CALL = "during_api_call"
    ANY = "any"


class MemcpyOverlapMode(StrEnum):
    """Whether a copy should rather run beside kernels."""

    DEFAULT = "default"
    PREFER_OVERLAP_WITH_COMPUTE = "prefer_overlap_with_compute"


@dataclass(frozen=True)
class CopyOptions(Options):
    """How a copy may be carried out.

    With "during_api_call" the source has been read when the call returns. The rest are hints, which a copy in
    stream order satisfies.
    """

    src_access_order: MemcpySrcAccessOrder | str = "stream"
    src_location_hint: "Device | Host | None" = None
    dst_location_hint: "Device | Host | None" = None
    overlap_mode: MemcpyOverlapMode | str = "default"

    def __post_init__(self) -> None:
        for name, kind in (("src_access_order", MemcpySrcAccessOrder), ("overlap_mode", MemcpyOverlapMode)):
            value = getattr(self, name)
            if value not in list(kind):
                raise InvalidValueError(f"invalid {name} {value!r}; choose from {', '.join(kind)}")
            object.__setattr__(self, name, kind(value))
