"""Memory lowering: every load, store and atomic of generated code is checked and made here."""

from cuore.simt.ir.memory_op import Access
from cuore.simt.memory.access import access_of
from cuore.simt.memory.lowering import load, store, update

__all__ = ["Access", "access_of", "load", "store", "update"]
