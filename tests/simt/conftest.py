"""Fixtures for the tests of the CPU compiler."""

from dataclasses import replace

import pytest


@pytest.fixture(scope="session", autouse=True)
def _every_target():
    """Lets a test generate code for another processor than the host's."""
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@pytest.fixture
def assembly_for(monkeypatch, capsys):
    """Gives the machine code of the kernel `k` in some PTX, for one warp and for any target."""
    from cuore import ptx
    from cuore.simt import pipeline
    from cuore.simt.ir.layout import ModuleLayout

    monkeypatch.setenv("CUORE_DUMP", "asm")

    def assembly(text, target):
        layout = ModuleLayout(ptx.parse(text))
        kernel = pipeline.prepare(layout, layout.module.functions["k"], target)
        pipeline.generate(layout, kernel, (32, 1, 1), target)
        return capsys.readouterr().err

    return assembly


@pytest.fixture
def unrolls_tiles(monkeypatch):
    """Has `unroll_tiles` run even on a processor that does not gain by it."""
    from cuore.simt.llvm import jit

    target = replace(jit.choose_target(), costly_spills=True)
    monkeypatch.setattr(jit, "choose_target", lambda: target)
