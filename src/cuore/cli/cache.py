"""`cuore cache`."""

from cuore import cache
from cuore.capi.generator import libraries


def show() -> int:
    print(describe(cache.info()))
    return 0


def clear() -> int:
    removed = cache.clear()
    stand_ins = " and the stand-ins of removed installations" * bool(libraries.remove_orphans())
    print(f"Removed {_contents(removed)}{stand_ins} from {removed.folder}")
    return 0


def describe(state: cache.CacheInfo) -> str:
    text = f"{state.folder}\n{_contents(state)} of at most {_megabytes(state.limit_bytes)}"
    return f"{text}\nnot in use: {state.problem}" if state.problem else text


def _contents(state: cache.CacheInfo) -> str:
    return f"{state.entries} {'entry' if state.entries == 1 else 'entries'}, {_megabytes(state.size_bytes)}"


def _megabytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"
