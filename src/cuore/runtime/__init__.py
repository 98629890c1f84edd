"""The public objects, the same on every backend."""

from cuore import _moved  # noqa: F401  Old pickles name modules of this package that have moved.
from cuore.runtime import hooks  # noqa: F401  Native code needs them, whichever module was asked for.
