"""`CUORE_FULL_SWEEP=1` also builds each of these programs for debugging, where no call is inlined."""

import functools
import os

import pytest

import cuore

BUILDS = {"optimised": {}} | ({"debug": {"debug": True}} if os.environ.get("CUORE_FULL_SWEEP") else {})


@functools.cache
def compiled(source, backend, build, options):
    return cuore.compile(source, std="c++17", **BUILDS[build], **dict(options))


@pytest.fixture(params=BUILDS)
def build(request, device):
    """Compiles a program for the device, once for all the tests that use it."""
    return lambda source, **options: compiled(source, device.backend, request.param, tuple(options.items()))
