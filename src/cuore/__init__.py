"""A Pythonic CUDA runtime: the same CUDA C++ kernels on an NVIDIA GPU or, without one, on the CPU.

Names load on first use, so importing the package is quick and touches no driver.

PYTEST_DONT_REWRITE: pytest would warn that it came too late when `cuore run` has imported this already.
"""

__version__ = "0.1.0"

# __init__.pyi lists the public names, each as `from <module> import <name> as <name>`.
with open(f"{__file__}i", encoding="utf-8") as _stub:  # noqa: PTH123  Importing pathlib would be slow.
    _HOMES = {words[3]: words[1] for words in map(str.split, _stub) if words[:1] == ["from"]}

__all__ = [name for name, home in _HOMES.items() if home != __name__]  # The rest are submodules.


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _HOMES:
        raise AttributeError(f"module 'cuore' has no attribute {name!r}")
    if _HOMES[name] == __name__:
        return import_module(f"cuore.{name}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def load_ipython_extension(shell: object) -> None:
    """`%load_ext cuore` calls this, which adds `%%cuda`."""
    from importlib import import_module

    import_module("cuore.cli.notebook").register(shell)  # By name, as every layer imports this package.


def __dir__() -> list[str]:
    return sorted([*_HOMES, "__version__"])
