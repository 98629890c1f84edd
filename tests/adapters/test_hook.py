"""The mechanism, with a made-up library and its adapter."""

import importlib
import sys

import pytest

from cuore import adapters
from cuore.adapters import choice, hook
from cuore.adapters.patches import require_version
from cuore.errors import UnsupportedError

FILES = {
    "kernels.py": "import os; SEEN = os.environ.get('KERNELS_TARGET'); device = 'gpu'; __version__ = '1.2.3'",
    "kernels_adapter.py": """
from cuore.adapters.patches import require_version
NEWEST = "1.2"
def prepare(patches):
    patches.set_variable("KERNELS_TARGET", "ptx")
def adapt(library, patches):
    require_version("kernels", library.__version__, "1.0", NEWEST)
    patches.set(library, "device", library.device + " on cpu")
""",
    "arrays.py": "kind = 'real'",
    "arrays_on_cpu/__init__.py": "kind = 'replacement'",
    "arrays_on_cpu/random.py": "",
}


@pytest.fixture(autouse=True)
def libraries(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(hook, "ADAPTERS", {"kernels": "kernels_adapter"})
    monkeypatch.setattr(hook, "REPLACEMENTS", {"arrays": "arrays_on_cpu"})
    monkeypatch.setattr(choice, "uses_cpu", lambda: True)
    finders = list(sys.meta_path)
    yield
    for finder in sys.meta_path[:]:
        if finder not in finders and isinstance(finder, hook.AdapterHook):
            finder.close()
    made_up = ("kernels", "kernels_adapter", "arrays", "arrays_on_cpu")
    for name in [name for name in sys.modules if name.partition(".")[0] in made_up]:
        del sys.modules[name]


def test_an_adapter_loads_with_its_library_once_and_is_undone():
    first, second = hook.AdapterHook(), hook.AdapterHook()
    assert importlib.util.find_spec("kernels")
    assert "kernels_adapter" not in sys.modules
    library = importlib.import_module("kernels")
    assert (library.SEEN, library.device) == ("ptx", "gpu on cpu")
    assert type(library.__loader__) is importlib.machinery.SourceFileLoader
    second.close()
    first.close()
    assert library.device == "gpu"


def test_a_library_that_was_imported_before_is_adapted_at_once():
    library = importlib.import_module("kernels")
    hook.AdapterHook()
    assert (library.SEEN, library.device) == (None, "gpu on cpu")


def test_with_a_gpu_libraries_are_left_alone(monkeypatch):
    monkeypatch.setattr(choice, "uses_cpu", lambda: False)
    hook.AdapterHook()
    assert importlib.import_module("kernels").device == "gpu"
    assert importlib.import_module("arrays").kind == "real"


def test_a_replacement_takes_the_name_until_the_hook_is_closed():
    real = importlib.import_module("arrays")
    installed = hook.AdapterHook()
    assert importlib.import_module("arrays").kind == "replacement"
    assert importlib.import_module("arrays.random") is sys.modules["arrays_on_cpu.random"]
    with pytest.raises(ModuleNotFoundError, match=r"arrays\.fft"):
        importlib.import_module("arrays.fft")
    installed.close()
    assert importlib.import_module("arrays") is real


def test_an_unknown_version_fails_the_import():
    importlib.import_module("kernels_adapter").NEWEST = "1.1"
    hook.AdapterHook()
    with pytest.raises(UnsupportedError, match=r"kernels 1\.0 to 1\.1 .* this is 1\.2\.3"):
        importlib.import_module("kernels")


@pytest.mark.parametrize("version", ["3.6.0", "3.9.12+git1", "3.7.0rc1"])
def test_bounds_take_in_their_patch_releases(version):
    require_version("Triton", version, "3.6", "3.9")
    with pytest.raises(UnsupportedError):
        require_version("Triton", version, "3.10", "3.11")


def test_every_adapter_exists():
    assert all(map(importlib.util.find_spec, [*adapters.ADAPTERS.values(), *adapters.REPLACEMENTS.values()]))
