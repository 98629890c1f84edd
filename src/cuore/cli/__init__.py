"""The `cuore` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from cuore import __version__
from cuore.errors import CUDAError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return the exit status."""
    parser = argparse.ArgumentParser(prog="cuore", description="Run CUDA kernels on a GPU or on the CPU.")
    parser.add_argument("--version", action="version", version=f"cuore {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    demo = commands.add_parser("demo", help="filter a picture with a CUDA kernel and check it against NumPy")
    demo.add_argument("image", nargs="?", type=Path, help="the picture; by default a kernel renders one")
    demo.add_argument(
        "-o", "--output", type=Path, default=Path("cuore-demo.png"), help="the PNG to write (%(default)s)"
    )
    demo.set_defaults(run=_demo)

    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except (CUDAError, OSError) as error:
        print(f"cuore: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _demo(arguments: argparse.Namespace) -> int:
    from cuore.cli.demo import run

    return run(arguments.image, arguments.output)
