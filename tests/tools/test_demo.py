import sys

import numpy as np
import pytest

from cuore.cli import main

Image = pytest.importorskip("PIL.Image")


def test_the_demo_removes_noise_and_keeps_edges(device, tmp_path, capsys):
    clean = np.full((37, 45, 3), 40)
    clean[:, 20:] = 200
    noisy = clean + np.random.default_rng(0).integers(-10, 11, clean.shape)
    Image.fromarray(noisy.astype("u1")).save(tmp_path / "in.bmp")
    for _ in range(2):  # It may replace its own result.
        assert main(["demo", str(tmp_path / "in.bmp"), "-o", str(tmp_path / "out.png")]) == 0
    assert "identical" in capsys.readouterr().out
    with Image.open(tmp_path / "out.png") as result:
        assert np.abs(np.asarray(result) - clean).mean() < np.abs(noisy - clean).mean() / 3


def test_the_demo_draws_its_own_picture(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    with Image.open("cuore-demo.png") as result:
        assert len(result.getcolors(1 << 24)) > 1000


def test_the_demo_refuses_bad_files_and_keeps_them(tmp_path, capsys):
    path = tmp_path / "notes.png"
    path.write_text("not a picture")
    for extra, message in (([], "notes.png"), (["-o", str(path)], "would replace")):
        assert main(["demo", str(path), *extra]) == 1
        assert message in capsys.readouterr().err
    assert path.read_text() == "not a picture"


def test_the_demo_does_not_replace_a_picture_that_it_did_not_make(tmp_path, capsys):
    Image.new("RGB", (2, 2)).save(photo := tmp_path / "photo.png")
    before = photo.read_bytes()
    assert main(["demo", "-o", str(photo)]) == 1
    assert "did not write" in capsys.readouterr().err
    assert photo.read_bytes() == before


def test_the_demo_names_the_package_that_it_lacks(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert main(["demo"]) == 1
    assert "pip install pillow" in capsys.readouterr().err
