"""The error that programs catch."""

from cuore.adapters.cupy._absent import refuser
from cuore.errors import CUDAError

CUDADriverError = CUDAError
__getattr__ = refuser(__name__)
