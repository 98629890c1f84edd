"""PTX from other compilers. `python -m foreign.record`, from `tests/kernels`, makes it again."""

import json
import lzma
from functools import cache
from pathlib import Path

RECORDING = Path(__file__).with_name("recorded.json.xz")


@cache
def recorded():
    """By name, each kernel's `ptx`, `entry` and `made_by`, and what else its launch needs."""
    return json.loads(lzma.decompress(RECORDING.read_bytes()))
