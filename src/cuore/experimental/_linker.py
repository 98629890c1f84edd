"""`Linker`."""

from cuore.experimental._module import ObjectCode
from cuore.runtime.code import linker
from cuore.runtime.code.linker_options import LinkerOptions

__all__ = ["Linker", "LinkerOptions"]


class Linker(linker.Linker):
    @property
    def backend(self) -> str:
        """Whether "nvJitLink" or the "driver" links."""
        return self.which_backend().value

    def link(self, target_type: str) -> ObjectCode:
        return ObjectCode._sharing(super().link(target_type))
