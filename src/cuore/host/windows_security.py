"""Who can write to a folder on Windows, by its owner and its access list."""

import sys

assert sys.platform == "win32"

import ctypes
import functools
import struct
from ctypes import byref, c_uint32, c_void_p
from pathlib import Path

_api = ctypes.WinDLL("advapi32", use_last_error=True)
_kernel = ctypes.WinDLL("kernel32")

# The system and its administrators, who can write anywhere; and the two names for a file's own owner.
_TRUSTED = {"S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4"}
_SANDBOXES = "S-1-15-"  # These narrow what a user can do, and let no other user in.
# Adding files and folders, removing them, changing the list or the owner; and the two generic rights.
_WRITING = 0x2 | 0x4 | 0x40 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000
_ALLOWS = 0
_EVERYONE = "S-1-1-0"


def other_writers(folder: Path) -> list[str]:
    """The identifiers of the other users and groups that can write to it, or to its files."""
    file_object, owner_and_list = 1, 0x5
    owner, entries, descriptor = c_void_p(), c_void_p(), c_void_p()
    if error := _api.GetNamedSecurityInfoW(
        str(folder), file_object, owner_and_list, byref(owner), None, byref(entries), None, byref(descriptor)
    ):
        raise ctypes.WinError(error)
    try:
        if not owner.value or not entries.value:  # As on FAT, which keeps nobody out.
            return [_EVERYONE]
        writers, entry = {_identifier(owner.value)}, entries.value + 8
        for _ in range(ctypes.c_uint16.from_address(entries.value + 4).value):
            kind, size, rights = struct.unpack("<BxHI", ctypes.string_at(entry, 8))
            if kind == _ALLOWS and rights & _WRITING:
                writers.add(_identifier(entry + 8))
            entry += size
    finally:
        _kernel.LocalFree(descriptor)
    return sorted(each for each in writers - _TRUSTED - _own() if not each.startswith(_SANDBOXES))


@functools.cache
def _own() -> frozenset[str]:
    """This process's user, and the owner that its files get."""
    query, user, owner = 0x8, 1, 4
    token, answer, found = c_void_p(), (c_void_p * 32)(), set()
    if not _api.OpenProcessToken(c_void_p(-1), query, byref(token)):
        raise ctypes.WinError(ctypes.get_last_error())
    for kind in (user, owner):
        if _api.GetTokenInformation(token, kind, answer, ctypes.sizeof(answer), byref(c_uint32())):
            found.add(_identifier(answer[0]))
    _kernel.CloseHandle(token)
    return frozenset(found)


def _identifier(address: int) -> str:
    revision, count, *authority = ctypes.string_at(address, 8)
    parts = struct.unpack(f"<{count}I", ctypes.string_at(address + 8, 4 * count))
    return "-".join(map(str, ("S", revision, int.from_bytes(bytes(authority)), *parts)))
