"""The memory seam: every load, store and atomic of generated code is checked and made here."""

from cuore.simt.memory.access import Access, access_of, space_of
from cuore.simt.memory.seam import load, store, update

__all__ = ["Access", "access_of", "load", "space_of", "store", "update"]
