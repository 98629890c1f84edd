"""The report as text, HTML and JSON, and `cuore profile`."""

import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from cuore.cli import main

SOURCE = Path(__file__).with_name("kernels.cu")
COMMENT = '// </span><script>alert("&")</script> [bold]'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def x():
    return np.ones(32 * 1024, np.float32)


def remarks(report):
    return {line.line: line.remark for line in report.launches[0].lines if line.remark}


def test_a_costly_line_gets_one_sentence(kernels, profile, x):
    assert remarks(profile(kernels.strided[1, 32], x, x.copy(), 1)) == {}
    assert remarks(profile(kernels.strided[1, 32], x, x.copy(), 1024)) == {
        13: "The global load takes 32 sectors a request: neighbouring threads are 4,096 bytes apart; "
        "4 sectors would do."
    }
    assert "starts 4 bytes into a sector" in remarks(profile(kernels.strided[1, 32], x[1:], x.copy(), 1))[13]
    assert "32-way bank conflicts" in remarks(profile(kernels.column[1, 32], x))[18]
    assert "4 of its 32 threads" in remarks(profile(kernels.branch[1, 32], x))[30]


def test_the_text_marks_that_line(kernels, profile, x, capsys):
    report = profile(kernels.strided[1, 32], x, x.copy(), 8)
    report.show()
    assert (text := capsys.readouterr().out) == f"{report}\n"
    assert "global loads    1 request, 32 sectors (ideal 4)" in text
    assert f"> 13     y[threadIdx.x] = 2 * x[threadIdx.x * step] + 1;  {COMMENT}\n  ^ The global load" in text


def test_the_page_is_self_contained_and_source_stays_text(kernels, profile, x):
    report = profile(kernels.strided[1, 32], x, x.copy(), 8)
    for page in map(Page, (report.html(), report._repr_html_())):
        assert COMMENT in page.text
        assert "script" not in page.tags
        assert not page.attributes & {"src", "href"}
        assert page.tags.count("rect") == 8 * (32 + 4)  # The words of the load's sectors, and the store's.


def test_the_command_reports_on_all_the_processes_of_a_script(tmp_path):
    (tmp_path / "main.py").write_text(
        "import subprocess, sys, cuore\n"
        "x, step = cuore.zeros(4096, 'f4'), int(sys.argv[1])\n"
        f"cuore.compile({str(SOURCE)!r}).strided[1, 32](x, x, step)\n"
        "cuore.Device().sync()\n"
        "sys.exit(3 if step == 8 else subprocess.call([sys.executable, 'main.py', '8']))\n"
    )
    (tmp_path / "counts.json").write_text('{"tool": "cuore profile", "launches": [], "kernels": []}')
    words = ["profile", "--json", "counts.json", "--html=counts.html", "main.py", "1", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "cuore", *words], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout) == (3, "")
    assert "strided<<<1, 32>>>, 2 launches" in done.stderr
    assert COMMENT in Page((tmp_path / "counts.html").read_text("utf-8")).text
    counts = json.loads((tmp_path / "counts.json").read_text())
    assert [each["counters"]["global_load_sectors"] for each in counts["launches"]] == [4, 32]
    (line,) = (each for each in counts["kernels"][0]["lines"] if each["accesses"])
    assert (line["line"], line["counters"]["global_load_sectors"]) == (13, 36)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("--html main.py", "--html needs a file's name"),
        ("--json out.json", "name a program"),
        ("--html notes.txt main.py", "which this command did not write"),
        ("--json empty main.py --input=empty", "which the command uses"),
        ("--json out --html out main.py", "which the command uses"),
        ("--html missing/out.html main.py", "cannot be written"),
    ],
)
def test_the_command_replaces_nothing_of_the_users(tmp_path, monkeypatch, capsys, words, problem):
    files = {"main.py": "open('ran', 'w')", "notes.txt": "mine", "empty": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    assert main(["profile", *words.split()]) == 1
    assert problem in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files
