"""0.3's private helpers."""

from cuore.experimental._utils import cuda_utils as cuda_utils
