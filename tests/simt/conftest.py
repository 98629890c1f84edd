"""Fixtures for the tests of the CPU compiler."""

from dataclasses import replace

import pytest


@pytest.fixture
def unrolls_tiles(monkeypatch):
    """Has `unroll_tiles` run even on a processor that does not gain by it."""
    from cuore.simt.llvm import jit

    target = replace(jit.choose_target(), costly_spills=True)
    monkeypatch.setattr(jit, "choose_target", lambda: target)
