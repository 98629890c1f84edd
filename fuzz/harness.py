"""What the fuzzers share. Run one as `python fuzz/NAME.py -max_total_time=60`, with atheris installed.

A reader may answer, or raise one of cuore's errors. Anything else is a finding, and so is a hang.
"""

import gc
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import FunctionType

import atheris

import cuore
from cuore.errors import CUDAError

os.environ["CUORE_CACHE_MAX_MB"] = "0"


def instrument():
    """Of what is imported by now. Atheris's import hook does not see through an editable install."""
    for each in gc.get_objects():
        if type(each) is FunctionType and each.__code__.co_filename.startswith(cuore.__path__[0]):
            atheris.instrument_func(each)


def fuzz(read, seeds, **settings):
    def run(data):
        with suppress(CUDAError):
            read(data)

    instrument()
    corpus = Path(tempfile.mkdtemp(prefix="cuore-corpus-"))
    for number, seed in enumerate(seeds):
        (corpus / f"seed{number}").write_bytes(seed)
    options = ["-timeout=20", f"-artifact_prefix={corpus}/", *sys.argv[1:]]
    atheris.Setup([sys.argv[0], *options, str(corpus)], run, **settings)
    atheris.Fuzz()
