"""The name `cuore` is not published, so nothing may tell a user to install it from an index."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = ("benchmarks", "docs", "examples", "native", "src")
SUFFIXES = (".cpp", ".cu", ".h", ".md", ".py", ".pyi")
BY_NAME = re.compile(r"""\b(?:install|uv add)(?: +[^\s`;,#]+)*? +["']?cuore(?![\w/.-]|'s)|\bcuore\[\w""")
TOOL = re.compile(r"\b(?:pip3?|pipx|uv|conda) [^`;#\n]*|\bcuore\[\w")


def advice_in(text):
    return [command for command in TOOL.findall(text) if BY_NAME.search(command)]


@pytest.mark.parametrize(
    ("text", "is_by_name"),
    [
        ("pip install cuore", True),
        ("pip install -U . cuore pytest", True),
        ("needs `cuore[dask]`", True),
        ("pip install 'cuore[cu12]'", True),
        ("`pip install '.[cu12]'` in cuore's clone", False),
        ("pip install ./cuore  # or install cuore elsewhere", False),
    ],
)
def test_the_search_tells_a_name_from_a_path(text, is_by_name):
    assert bool(advice_in(text)) == is_by_name


def test_no_page_or_message_installs_cuore_by_name():
    paths = [*ROOT.glob("*.md"), *(path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))]
    found = {str(path): advice_in(path.read_text("utf-8")) for path in paths if path.suffix in SUFFIXES}
    assert len(found) > 100
    assert {path: advice for path, advice in found.items() if advice} == {}
