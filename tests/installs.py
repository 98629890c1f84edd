"""Installs the committed tree as users do, and tries each result: `make test-installs`.

Every route gets a clean environment outside the checkout. Each compiles the extension and needs a package
index, which is why this is not part of the test suite.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ROUTES = ("sdist", "wheel", "git")
KERNEL = """
module = cuore.compile('''
#include <cstdint>
#include <cub/cub.cuh>
#include <cuda_fp16.h>
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }''')
"""
BESIDE_TORCH = "x = torch.ones(4); module.twice[1, 4](x); assert (x @ x).item() == 16"


class Environment:
    """A new virtual environment, whose commands see neither the checkout nor the user's cache."""

    def __init__(self, python, folder):
        self.folder = folder
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "CUORE_"))}
        self.variables["CUORE_CACHE_DIR"] = str(folder / "cache")
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)

    def run(self, program, *arguments):
        """The output of one of the environment's programs. A failure ends the script."""
        command = [str(self.folder / "venv" / "bin" / program), *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, env=self.variables, capture_output=True, text=True, check=False
        )
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout


def requirement(route, environment, clone):
    """What pip is given. The wheel is built from the sdist, as a release's is."""
    if route == "git":
        return f"git+{clone.as_uri()}"
    dist = environment.folder / "dist"
    environment.run("pip", "install", "build")
    environment.run("pyproject-build", *(["--sdist"] if route == "sdist" else []), "--outdir", dist, clone)
    (built,) = dist.glob("*.tar.gz" if route == "sdist" else "*.whl")
    return built


def check_files(environment, clone):
    """The package is the tree's, with its headers, kernels and stubs, plus the extension."""
    installed = Path(environment.run("python", "-c", "import cuore; print(cuore.__path__[0])").strip())
    assert installed.is_relative_to(environment.folder), installed
    expected, found = (
        {str(path.relative_to(top)) for path in top.rglob("*") if path.is_file() and path.suffix != ".pyc"}
        for top in (clone / "src" / "cuore", installed)
    )
    assert not expected - found, f"not installed: {sorted(expected - found)}"
    assert [Path(name).suffix for name in found - expected] == [".so"], sorted(found - expected)


def try_route(python, route, folder, torch):
    clone = folder / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    environment = Environment(python, folder)
    environment.run("pip", "install", requirement(route, environment, clone))
    environment.run("pip", "check")
    check_files(environment, clone)
    environment.run("cuore", "info")
    environment.run("cuore", "demo")
    assert (folder / "cuore-demo.png").read_bytes().startswith(b"\x89PNG")
    environment.run("cuore", "run", "-c", "import cuda.bindings, cuda.core; cuda.core.Device().sync()")
    environment.run("python", "-c", f"import cuore{KERNEL}")
    label = f"{environment.run('python', '--version').strip()}, {route}"
    print(f"{label}: ok", flush=True)
    if torch:
        environment.run("pip", "install", torch)
        environment.variables["CUORE_CACHE_MAX_MB"] = "0"  # So that both orders load the compilers.
        environment.run("python", "-c", f"import torch, cuore{KERNEL}{BESIDE_TORCH}")
        environment.run("python", "-c", f"import cuore{KERNEL}import torch; {BESIDE_TORCH}")
        print(f"{label}, beside {torch} in both import orders: ok", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", help="interpreters, which take the routes in turn")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES)
    parser.add_argument("--torch", default="torch", help="what to install beside the first route, or ''")
    options = parser.parse_args()
    pairs = zip(itertools.cycle(options.pythons), itertools.cycle(options.routes))
    count = max(len(options.pythons), len(options.routes))
    for index, (python, route) in enumerate(itertools.islice(pairs, count)):
        with tempfile.TemporaryDirectory(prefix="cuore install ") as folder:
            try_route(python, route, Path(folder).resolve(), options.torch if index == 0 else "")


if __name__ == "__main__":
    main()
