"""Running programs written for NVIDIA's cuda.core.

`spellings` gives cuore's own objects the names of 0.3 that conflict with nothing in 1.x. `old` is 0.3 where
the two do conflict. `redirect` makes `cuda.core` and `cuda.core.experimental` import as one or the other.
"""

from cuore.compat.redirect import Redirection, install

__all__ = ["Redirection", "install"]
