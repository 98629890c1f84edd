import re
import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "docs" / "update_api.py"


@pytest.fixture(scope="module")
def page():
    return runpy.run_path(str(SCRIPT))["updated_page"]()


def test_the_page_is_current(page):
    assert SCRIPT.with_name("api.md").read_text("utf-8") == page, "run python docs/update_api.py"


def test_every_public_name_has_a_docstring(page):
    assert re.findall(r"^\| (`.*`) \|  \|$", page, re.MULTILINE) == []
    assert re.findall(r"^### (.*)\n\n\n", page, re.MULTILINE) == []
    assert re.findall(r"^### `(\w+)`\n\n\1\(", page, re.MULTILINE) == []  # What `dataclass` makes up.
