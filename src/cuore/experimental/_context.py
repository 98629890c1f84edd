"""`Context`, which has no members in 0.3."""

from cuore.runtime.context import Context
from cuore.runtime.green import ContextOptions

__all__ = ["Context", "ContextOptions"]
