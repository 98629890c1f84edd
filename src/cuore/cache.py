"""The cache of compiled code on disk.

It lies in `CUORE_CACHE_DIR`, or else in the user's cache folder, and holds at most `CUORE_CACHE_MAX_MB`
(0 turns it off). Its entries hold code that will be run, so a folder that anyone else can write is not used.
A cache that cannot be used is never an error: the code is compiled again.
"""

import functools
import hashlib
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cuore import host
from cuore.errors import InvalidValueError
from cuore.status import log_debug

__all__ = ["CacheInfo", "clear", "info"]

_DEFAULT_LIMIT_MB = 1024
_DIGEST_BYTES = 32
_OWN_FILE = re.compile(r"[0-9a-f]{64}(\.\d+-\d+)?")  # An entry, or one that is still being written.
_COMPILER_PACKAGES = ("compiler", "ptx", "simt")


class CacheInfo(NamedTuple):
    """`problem` says why the cache is not in use, if it is not."""

    folder: Path
    entries: int
    size_bytes: int
    limit_bytes: int
    problem: str | None


class Store:
    """Values in a private folder, a file each. Any number of threads and processes may share it.

    Beyond `limit_bytes`, those used longest ago go first. `get` takes any trouble for a miss; the other
    methods raise `OSError`.
    """

    def __init__(self, path: Path, limit_bytes: int) -> None:
        self.path, self.limit_bytes = path, limit_bytes

    def get(self, key: bytes) -> bytes | None:
        path = self._file(key)
        try:
            self.require_private()
            content: bytes = host.despite_others(path.read_bytes)
        except OSError:
            return None
        digest, value = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if digest != _checksum(key, value):
            log_debug("The cache entry %s is damaged", path)
            return None
        with suppress(OSError):
            os.utime(path)
        return value

    def put(self, key: bytes, value: bytes) -> None:
        size = _DIGEST_BYTES + len(value)
        if size > self.limit_bytes:
            self.remove(key)
            return
        self.create()
        path = self._file(key)
        partial = path.with_suffix(f".{os.getpid()}-{threading.get_native_id()}")
        with self._locked_total() as tally:
            try:
                with open(partial, "wb", opener=host.open_privately) as file:
                    file.writelines((_checksum(key, value), value))
                host.despite_others(lambda: partial.replace(path))
            finally:
                partial.unlink(missing_ok=True)
            known = os.read(tally, 20)
            total = int(known) + size if known.isdigit() else None
            if total is None or total > self.limit_bytes:
                total = self._trim()
            os.lseek(tally, 0, os.SEEK_SET)
            os.write(tally, b"%020d" % total)

    def remove(self, key: bytes) -> bool:
        try:
            host.despite_others(self._file(key).unlink)
        except FileNotFoundError:
            return False
        return True

    def clear(self) -> None:
        if self.path.is_dir():
            with self._locked_total() as tally:
                for path, _ in self.files():
                    _remove(path)
                os.ftruncate(tally, 0)

    def files(self) -> list[tuple[Path, os.stat_result]]:
        found = []
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.path) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if _OWN_FILE.fullmatch(entry.name) and entry.is_file():
                        found.append((Path(entry.path), entry.stat()))
        return found

    def create(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.mkdir(mode=0o700, exist_ok=True)
        self.require_private()

    def require_private(self) -> None:
        host.require_private(self.path)

    def _file(self, key: bytes) -> Path:
        return self.path / hashlib.sha256(key).hexdigest()

    @contextmanager
    def _locked_total(self) -> Iterator[int]:
        """Lock the file that holds an upper bound on the entries' size, which spares most writes a scan."""
        descriptor = host.open_privately(self.path / "size", os.O_RDWR | os.O_CREAT)
        try:
            with host.locked(descriptor):  # Where there are no locks, entries stay whole all the same.
                yield descriptor
        finally:
            os.close(descriptor)

    def _trim(self) -> int:
        files = sorted(self.files(), key=lambda file: file[1].st_mtime_ns)
        total = sum(status.st_size for _, status in files)
        goal = total if total <= self.limit_bytes else self.limit_bytes * 9 // 10
        for path, status in files[:-1]:
            if total <= goal:
                break
            _remove(path)
            total -= status.st_size
        return total


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        host.despite_others(path.unlink)


def _checksum(key: bytes, value: bytes) -> bytes:
    digest = hashlib.sha256(key)
    digest.update(value)
    return digest.digest()


def folder() -> Path:
    """Where the cache lies. It need not exist yet."""
    if chosen := os.environ.get("CUORE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()  # noqa: PTH111 (Path's raises without a home)
    return host.cache_home() / "cuore"


def _store() -> Store:
    limit = os.environ.get("CUORE_CACHE_MAX_MB", "").strip() or str(_DEFAULT_LIMIT_MB)
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", limit):
        raise InvalidValueError(f"CUORE_CACHE_MAX_MB must be a number of megabytes, not {limit!r}")
    return Store(folder() / "code", int(float(limit) * 2**20))


def info() -> CacheInfo:
    """Describe the cache as it is now."""
    store, problem, sizes = _store(), None, []
    try:
        sizes = [status.st_size for _, status in store.files()]
        nearest = next(path for path in (store.path, *store.path.parents) if path.exists())
        if nearest == store.path:
            store.require_private()
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            problem = f"{nearest} is not a folder that can be written; set CUORE_CACHE_DIR"
    except OSError as error:
        problem = str(error)
    if not store.limit_bytes:
        problem = "CUORE_CACHE_MAX_MB is 0"
    return CacheInfo(folder(), len(sizes), sum(sizes), store.limit_bytes, problem)


def clear() -> CacheInfo:
    """Remove every entry, and nothing else in the folder. Return what `info` said before."""
    before = info()
    _store().clear()
    return before


def make_key(*parts: object, packages: Sequence[str] = _COMPILER_PACKAGES) -> bytes:
    """A key for `parts`, each of which is bytes or has a `repr` that describes it completely.

    The key also covers the source of cuore's `packages`, which must include all that make the value.
    """
    digest = hashlib.sha256(b"".join(map(_fingerprint, packages)))
    for part in parts:
        content = part if isinstance(part, bytes) else ascii(part).encode()
        digest.update(b"%d:" % len(content))
        digest.update(content)
    return digest.digest()


@functools.cache
def _fingerprint(package: str) -> bytes:
    """A digest of the package's files. Unlike a version number, it follows edits in a development tree."""
    from cuore import __version__

    root, digest = Path(__file__).parent / package, hashlib.sha256(__version__.encode())
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for name in sorted(names):
            with suppress(OSError), open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                digest.update(b"%s\0%s\0" % (os.fsencode(name), file.readall()))
    return digest.digest()


def read(key: bytes) -> bytes | None:
    store = _store()
    return store.get(key) if store.limit_bytes else None


def write(key: bytes, value: bytes) -> None:
    store = _store()
    try:
        if store.limit_bytes:
            store.put(key, value)
    except OSError as error:
        log_debug("The cache is skipped: %s", error)
