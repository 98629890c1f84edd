"""Checked calls into nvJitLink, which is loaded by the first of them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cuore.errors import NVRTCError

_logger = logging.getLogger("cuore")


def link_cubin(inputs: Sequence[tuple[str, str, bytes]], flags: Sequence[str]) -> tuple[bytes, str]:
    """Link inputs, each a code type, a name and the code. Return the cubin and the linker's log."""
    from cuda.bindings import nvjitlink as api

    action = f"Linking {', '.join(name for _, name, _ in inputs)} with {' '.join(flags)}"
    with _checked(api, action, None):
        handle = api.create(len(flags), list(flags))
    try:
        with _checked(api, action, handle):
            for code_type, name, code in inputs:
                api.add_data(handle, getattr(api.InputType, code_type.upper()), code, len(code), name)
            api.complete(handle)
            return _read(api, "linked_cubin", handle), _read_log(api, "info_log", handle)
    finally:
        api.destroy(handle)


@contextmanager
def _checked(api: Any, action: str, handle: int | None) -> Iterator[None]:
    """Log the status of the calls in the block, and raise cuore's error for a failure."""
    from cuda.pathfinder import DynamicLibNotFoundError

    try:
        yield
    except DynamicLibNotFoundError as error:
        raise NVRTCError("nvJitLink was not found; run `pip install nvidia-nvjitlink`") from error
    except api.nvJitLinkError as error:
        name = f"NVJITLINK_{api.Result(error.status).name}"
        _logger.debug("%s: %s", action, name)
        log = "Check the options." if handle is None else _read_log(api, "error_log", handle)
        raise NVRTCError(
            f"{action} failed ({name})\n{log.strip()}", code=int(error.status), name=name
        ) from None
    _logger.debug("%s: NVJITLINK_SUCCESS", action)


def _read(api: Any, what: str, handle: int) -> bytes:
    buffer = bytearray(getattr(api, f"get_{what}_size")(handle))
    if buffer:
        getattr(api, f"get_{what}")(handle, buffer)
    return bytes(buffer)


def _read_log(api: Any, what: str, handle: int) -> str:
    return _read(api, what, handle).rstrip(b"\0").decode(errors="replace")
