"""The C++ signatures of kernels."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Parameter:
    """One parameter of a kernel."""

    spelling: str
    kind: Literal["number", "pointer", "bytes"]
    dtype: str | None
    const: bool
