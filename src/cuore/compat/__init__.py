"""Running programs written for NVIDIA's cuda.core.

`redirect` makes `cuda.core` import as cuore's 1.x API, and `cuda.core.experimental` as `cuore.experimental`.
"""

from cuore import _moved  # noqa: F401  Old pickles name modules of this package that have moved.
from cuore.compat.redirect import Redirection, install

__all__ = ["Redirection", "install"]
