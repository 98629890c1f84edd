"""What `import cupyx` gives on the CPU device. The installed one needs the installed CuPy."""

from cuore.adapters.cupy._absent import refuser
from cuore.adapters.cupyx import profiler

__all__ = ["profiler"]
__getattr__ = refuser(__name__)
