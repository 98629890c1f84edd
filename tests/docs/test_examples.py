"""Each example checks its own results, so it need only succeed, quietly and with no stray file."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "examples"
NEEDS = {
    "dask_cluster": "distributed",
    "pytorch_autograd": "torch",
    "pytorch_op": "torch",
    "texture_rotation": "PIL",
}
WRITES = {"texture_rotation": ["rotated.png"]}


def listing():
    return sorted(FOLDER.rglob("*"))


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.py")))
def test_an_example(name, backend, tmp_path):
    if name in NEEDS and not find_spec(NEEDS[name]):
        pytest.skip(f"needs {NEEDS[name]}")
    before = listing()
    done = subprocess.run(
        [sys.executable, FOLDER / f"{name}.py"],
        cwd=tmp_path,
        env=os.environ | {"CUORE_BACKEND": backend, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout
    assert ([path.name for path in tmp_path.iterdir()], listing()) == (WRITES.get(name, []), before)
    if name == "pytorch_autograd" and backend == "gpu":
        assert ("on cuda" in done.stdout) == pytest.importorskip("torch").cuda.is_available()
