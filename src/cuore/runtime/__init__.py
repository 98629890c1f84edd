"""The public objects, the same on every backend."""

# Native code makes these modules' objects and calls their hooks, whichever module was asked for.
from cuore.runtime import arguments as arguments
from cuore.runtime import device as device
