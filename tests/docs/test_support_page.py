import runpy
from pathlib import Path


def test_the_page_of_supported_instructions_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "update_cpu_support.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["updated_page"](), "run python docs/update_cpu_support.py"
