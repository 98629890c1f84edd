"""`cuore demo`: a shared-memory image filter, checked and timed against NumPy."""

import time
from collections.abc import Callable
from importlib.resources import files
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, PngImagePlugin
from rich.console import Console
from rich.table import Table
from rich.text import Text

import cuore.module
from cuore.cli import DEMO_OUTPUT
from cuore.cli.outputs import require_writable
from cuore.errors import InvalidValueError
from cuore.runtime.device import Device

Planes = NDArray[np.uint8]

_TILE = (32, 8)
_RADIUS = 3
_TOLERANCE = 48.0
_RUNS = 3
_SOFTWARE = "cuore demo"


def run(image: Path | None, output: Path) -> int:
    """Filter `image`, or a rendered picture, into `output`. Return the exit status."""
    require_writable(output, [image] if image else [], _is_result)
    picture = None if image is None else _read(image)
    module = _compile()
    if picture is None:
        picture = _render(module, 1280, 800)
    _, height, width = picture.shape

    result, expected = np.empty_like(picture), np.empty_like(picture)
    bilateral = module.bilateral[(*_grid(width, height), 3), _TILE]
    kernel_ms = _best_ms(lambda: bilateral(picture, result, width, height, _TOLERANCE))
    numpy_ms = _best_ms(lambda: _bilateral_in_numpy(picture, expected))
    # Every sum is a whole number that a float holds exactly, so no tolerance is needed.
    wrong = np.count_nonzero(result != expected)
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", _SOFTWARE)
    Image.fromarray(np.moveaxis(result, 0, -1)).save(output, format="PNG", pnginfo=notes)

    device, size = Device(), 2 * _RADIUS + 1
    _report(
        Device=f"{device.name} ({device.backend})",
        Picture=f"{image or 'the Mandelbrot set, drawn by a kernel'}, {width} x {height}",
        Filter=f"{size} x {size} bilateral, in shared memory",
        cuore=f"{kernel_ms:.1f} ms (best of {_RUNS}, from host array to host array)",
        NumPy=f"{numpy_ms:.1f} ms ({numpy_ms / kernel_ms:.1f} times as long)",
        Check=f"FAILED: {wrong} of {result.size} values differ" if wrong else "identical to NumPy's result",
        Saved=str(output),
    )
    return 1 if wrong else 0


def _is_result(path: Path) -> bool:
    """Whether the file has the demo's own name, or its mark among a PNG's leading chunks."""
    with path.open("rb") as file:
        return path == DEMO_OUTPUT or f"tEXtSoftware\0{_SOFTWARE}".encode() in file.read(128)


def _compile() -> cuore.module.Module:
    source = files("cuore.cli").joinpath("demo.cu").read_text(encoding="utf-8")
    macros = [f"TILE_WIDTH={_TILE[0]}", f"TILE_HEIGHT={_TILE[1]}", f"RADIUS={_RADIUS}"]
    return cuore.module.compile(source, name="demo.cu", define_macro=macros)


def _grid(width: int, height: int) -> tuple[int, int]:
    return -(-width // _TILE[0]), -(-height // _TILE[1])


def _read(path: Path) -> Planes:
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored) or stored
            if image.mode.startswith("I;16"):  # Pillow would clip these to white.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return np.ascontiguousarray(np.moveaxis(np.asarray(image.convert("RGB")), -1, 0))
    except Image.DecompressionBombError as error:
        raise InvalidValueError(f"{path} is too large: {error}") from None


def _render(module: cuore.module.Module, width: int, height: int) -> Planes:
    picture = np.empty((3, height, width), np.uint8)
    module.mandelbrot[_grid(width, height), _TILE](picture, width, height, -0.7462, 0.1120, 0.012, 600)
    return picture


def _bilateral_in_numpy(picture: Planes, result: Planes) -> None:
    _, height, width = picture.shape
    for plane, out in zip(picture, result, strict=True):
        center = plane.astype(np.float32)
        padded = np.pad(center, _RADIUS, mode="edge")
        weighted, total = np.zeros_like(center), np.zeros_like(center)
        for dy, dx in product(range(2 * _RADIUS + 1), repeat=2):
            value = padded[dy : dy + height, dx : dx + width]
            nearness = (_RADIUS + 1 - abs(dy - _RADIUS)) * (_RADIUS + 1 - abs(dx - _RADIUS))
            weight = nearness * np.maximum(_TOLERANCE - np.abs(value - center), 0)
            weighted += weight * value
            total += weight
        out[:] = np.rint(weighted / total)


def _best_ms(function: Callable[[], object]) -> float:
    times = []
    for _ in range(_RUNS):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def _report(**rows: str) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for label, text in rows.items():
        table.add_row(label, Text(text))
    Console().print(table)
