"""The `cuore` command. Each subcommand lives in a module of its own, imported only when it runs."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from cuore import __version__
from cuore.errors import CUDAError, UnsupportedError

DEMO_OUTPUT = Path("cuore-demo.png")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe's code page on Windows lacks most letters.
    try:
        # What follows these commands is another program's command line, which argparse would take apart.
        if (
            len(words) > 1
            and words[0] in _RUNNERS
            and (words[1] not in ("-h", "--help") or words[0] == "nvcc")
        ):
            return _RUNNERS[words[0]](words[1:])
        arguments = _parser().parse_args(words)
        return int(arguments.run(arguments))
    except (CUDAError, OSError) as error:
        print(f"cuore: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cuore", description="Run CUDA kernels on a GPU or on the CPU.")
    parser.add_argument("--version", action="version", version=f"cuore {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    info = commands.add_parser("info", help="show the backend, the devices, the libraries and what is wrong")
    info.add_argument("--json", action="store_true", help="print the report as JSON")
    info.set_defaults(run=_info)

    _add_runner(commands.add_parser, "run", "run a CUDA program, in C++ or Python, on a GPU or on the CPU")
    compiler = commands.add_parser("nvcc", help="run nvcc, with the flags that the CPU device needs")
    compiler.set_defaults(run=lambda _: compiler.error("give it nvcc's arguments"))
    _add_runner(
        commands.add_parser,
        "check",
        "run a program on the CPU device and report its kernels' races and memory errors",
        "[--nan] [--strict] [--same-value-races] [--suppressions FILE] [--json FILE] [--sarif FILE] "
        "[--github] ",
    )
    _add_runner(
        commands.add_parser,
        "profile",
        "run a program on the CPU device and count what each line of its kernels would ask of a GPU",
        "[--html FILE] [--json FILE] ",
    )

    cache = commands.add_parser("cache", help="show or empty the cache of compiled code")
    cache.add_argument("action", choices=("info", "clear"), nargs="?", default="info")
    cache.set_defaults(run=_cache)

    demo = commands.add_parser("demo", help="filter a picture with a CUDA kernel and check it against NumPy")
    demo.add_argument("image", nargs="?", type=Path, help="the picture; by default a kernel renders one")
    demo.add_argument("-o", "--output", type=Path, default=DEMO_OUTPUT, help="the PNG to write (%(default)s)")
    demo.set_defaults(run=_demo)
    return parser


def _add_runner(
    add_parser: Callable[..., argparse.ArgumentParser], name: str, summary: str, options: str = ""
) -> None:
    python = "[python options] (script.py | -m module | -c code)"
    usage = f"cuore {name} {options}(program.cu | command | {python}) [arguments]"
    runner = add_parser(name, help=summary, description=summary, usage=usage)
    runner.set_defaults(run=lambda _: runner.error("name a script, or a module with -m"))


def _info(arguments: argparse.Namespace) -> int:
    from cuore.cli.info import run

    return run(as_json=arguments.json)


def _cache(arguments: argparse.Namespace) -> int:
    from cuore.cli.cache import clear, show

    return clear() if arguments.action == "clear" else show()


def _demo(arguments: argparse.Namespace) -> int:
    if not find_spec("PIL"):
        raise UnsupportedError("the demo reads and writes pictures with Pillow; run `pip install pillow`")
    from cuore.cli.demo import run

    return run(arguments.image, arguments.output)


def _run(words: Sequence[str]) -> int:
    from cuore.cli.run import become

    become(words)


def _check(arguments: Sequence[str]) -> int:
    from cuore.cli.check import run

    return run(arguments)


def _profile(words: Sequence[str]) -> int:
    from cuore.cli.profile import run

    return run(words)


def _nvcc(words: Sequence[str]) -> int:
    from cuore.cli.nvcc import become_nvcc

    become_nvcc(words)


def main_nvcc() -> int:
    """`cuore-nvcc`, for tools that take a compiler's name as one word."""
    return main(["nvcc", *(sys.argv[1:] or ["--help"])])


_RUNNERS: dict[str, Callable[[Sequence[str]], int]] = {
    "run": _run,
    "check": _check,
    "profile": _profile,
    "nvcc": _nvcc,
}
