"""cuore has every name of cuda.core 0.3 and 1.3, less those in exclusions.toml, which it does not have."""

import dataclasses
import importlib
import json
import tomllib
from fnmatch import fnmatchcase
from itertools import accumulate
from pathlib import Path

import pytest

import cuore
import cuore.compat

HERE = Path(__file__).parent
SURFACE = json.loads((HERE / "surface.json").read_text())
EXCLUSIONS = tomllib.loads((HERE / "exclusions.toml").read_text())
PATTERNS = [pattern for patterns in EXCLUSIONS.values() for pattern in patterns]
ROOTS = {"0.3": "cuda.core.experimental", "1.3": "cuda.core"}


@pytest.fixture(autouse=True)
def _redirected():
    with cuore.compat.install():
        yield


def names(version):
    return [
        name
        for owner, members in SURFACE[version].items()
        for name in (owner, *(f"{owner}.{m}" for m in members))
        if not name.startswith("system.typing.FieldId")  # It is the installed cuda.bindings', if that has it.
    ]


def matches(name, pattern):
    return any(fnmatchcase(prefix, pattern) for prefix in accumulate(name.split("."), "{}.{}".format))


def is_excluded(name):
    return any(matches(name, pattern) for pattern in PATTERNS)


def has(root, name):
    *owners, member = name.split(".")
    try:
        for owner in owners:
            root = getattr(root, owner)
    except AttributeError:
        return False
    if isinstance(root, type):  # Its metaclass's members, such as ABCMeta's `register`, are not its own.
        fields = dataclasses.fields(root) if dataclasses.is_dataclass(root) else ()
        inherited = (name for base in root.__mro__ for name in vars(base))  # `dir` hides some of an enum's.
        return member in {*dir(root), *inherited, *(field.name for field in fields)}
    return hasattr(root, member)


@pytest.mark.parametrize("version", ROOTS)
def test_cuda_core_has_all_but_the_exclusions(version):
    root = importlib.import_module(ROOTS[version])
    assert [name for name in names(version) if not is_excluded(name) and not has(root, name)] == []
    assert [name for name in names(version) if is_excluded(name) and has(root, name)] == []


@pytest.mark.parametrize("version", ROOTS)
def test_renaming_the_package_keeps_the_public_names(version):
    root = importlib.import_module(ROOTS[version].replace("cuda.core", "cuore"))
    public = [name for name in names(version) if not name.startswith("_") and not is_excluded(name)]
    assert [name for name in public if not has(root, name)] == []


def test_the_root_has_no_name_that_only_0_3_has():
    assert cuore.experimental.Device  # Loading it must not change the root.
    only_old = set(names("0.3")) - set(names("1.3"))
    assert {"Graph", "system.num_devices", "LaunchConfig.cooperative_launch"} <= only_old
    assert [name for name in only_old if not name.startswith("_") and has(cuore, name)] == []


def test_every_exclusion_is_used_and_documented():
    everything = names("0.3") + names("1.3")
    assert [pattern for pattern in PATTERNS if not any(matches(name, pattern) for name in everything)] == []
    page = (HERE.parents[1] / "docs" / "compatibility.md").read_text()
    assert [area for area in EXCLUSIONS if f"| {area} |" not in page] == []


def test_graphics_resources_are_refused_by_name():
    resource = importlib.import_module("cuda.core").GraphicsResource
    with pytest.raises(cuore.UnsupportedError, match=r"GraphicsResource\.from_gl_buffer.*OpenGL"):
        resource.from_gl_buffer(1, flags="write_discard")
    with pytest.raises(cuore.UnsupportedError, match=r"GraphicsResource\.from_gl_image.*OpenGL"):
        resource.from_gl_image(1, 0x0DE1)
    with pytest.raises(cuore.UnsupportedError, match="GraphicsResource"):
        resource()


def test_every_module_gives_all_that_it_lists():
    from cuore.compat.layout import ALIASES, MODULES

    for name in (*MODULES, *(f"cuda.core.{alias}" for alias in ALIASES)):
        module = importlib.import_module(name)
        assert [member for member in dir(module) if not hasattr(module, member)] == [], name
