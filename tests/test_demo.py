import numpy as np
from PIL import Image

from cuore.cli import main


def test_the_demo_removes_noise_and_keeps_edges(device, tmp_path, capsys):
    clean = np.full((37, 45, 3), 40)
    clean[:, 20:] = 200
    noisy = clean + np.random.default_rng(0).integers(-10, 11, clean.shape)
    Image.fromarray(noisy.astype("u1")).save(tmp_path / "in.bmp")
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
