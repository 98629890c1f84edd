"""`GraphicsResource`, which cuore refuses."""

from typing import NoReturn

from cuore.status import Status


class GraphicsResource:
    """Memory shared with OpenGL. Making one raises `UnsupportedError`, on the CPU device and on a GPU.

    The name imports, so that a program whose display is optional runs without it.
    """

    def __init__(self) -> None:
        _refuse("GraphicsResource")

    @classmethod
    def from_gl_buffer(cls, gl_buffer: int, *args: object, **options: object) -> NoReturn:
        """Raise `UnsupportedError`."""
        _refuse("GraphicsResource.from_gl_buffer")

    @classmethod
    def from_gl_image(cls, image: int, *args: object, **options: object) -> NoReturn:
        """Raise `UnsupportedError`."""
        _refuse("GraphicsResource.from_gl_image")


def _refuse(name: str) -> NoReturn:
    raise Status.NOT_SUPPORTED.error(
        f"{name} is not supported: cuore shares no memory with OpenGL, on any device; "
        "copy the data to the host and upload it from there"
    )
