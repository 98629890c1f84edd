"""Run by each Python that starts under `cuore run`, which puts this folder on PYTHONPATH."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def _start() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120  Importing pathlib would slow every start.
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        from cuore.compat import install
    except ModuleNotFoundError as error:  # The program may start the Python of another environment.
        if error.name != "cuore":
            raise
    else:
        install()
        if os.environ.get("CUORE_CHECK_LOG"):  # Arrays may be made before the checker starts.
            from cuore.tools.unwritten import watch

            watch()

    hidden = PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        module = sys.modules["sitecustomize"] = module_from_spec(hidden)
        hidden.loader.exec_module(module)


_start()
