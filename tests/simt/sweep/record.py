"""Records the sweep on a GPU of compute capability 9.0. It needs `ptxas` on the PATH.

    PYTHONPATH=src:tests/simt python -m sweep.record [--raw FOLDER]

`--raw` also saves every result, which shows the cases that differ when a digest does not match.
"""

import argparse
import io
import lzma
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from cuda.bindings import driver

from cuore.simt.ir.table import CARRY

from .forms import candidates, form_of
from .values import CASES, COLUMN, inputs, register_sources, size_of
from .verdict import RECORDING, REFUSED, digest

_HEADER = ".version 8.5\n.target sm_90\n.address_size 64\n"
_BATCH = 100
_RAW_FILES = 6


def kernel(index, text):
    """One line of PTX, so that an error's line tells the instruction."""
    form = form_of(text)
    before, after = [], []
    for row, (register, ptx_type) in enumerate(register_sources(form)):
        before += [_address("in", row, ptx_type), _load(register, ptx_type)]
    for row, (register, ptx_type) in enumerate(zip(form.results, form.result_types, strict=True)):
        if register != CARRY:
            before.append(f".reg .{_storage(ptx_type)} {register.name}")
        after += [_address("out", row, ptx_type), _store(register, ptx_type)]
    prologue = [
        ".reg .b64 in, out, at",
        ".reg .b32 i, t",
        "ld.param.u64 in, [sources]",
        "ld.param.u64 out, [results]",
        "mov.u32 i, %ctaid.x",
        "mov.u32 t, %tid.x",
        "mad.lo.u32 i, i, 256, t",
    ]
    body = "; ".join([*prologue, *before, text, *after])
    return f".visible .entry k{index}(.param .u64 sources, .param .u64 results) {{ {body}; }}"


def _storage(ptx_type):
    return "pred" if ptx_type == "pred" else f"b{8 * size_of(ptx_type)}"


def _address(base, row, ptx_type):
    return f"mad.wide.u32 at, i, {size_of(ptx_type)}, {base}; add.u64 at, at, {row * COLUMN}"


def _load(register, ptx_type):
    if register == CARRY:
        return "ld.global.u8 t, [at]; add.cc.u32 t, t, 0xFFFFFFFF"
    declaration = f".reg .{_storage(ptx_type)} {register.name}"
    if ptx_type == "pred":
        return f"{declaration}; ld.global.u8 t, [at]; setp.ne.u32 {register.name}, t, 0"
    return f"{declaration}; ld.global.{_storage(ptx_type)} {register.name}, [at]"


def _store(register, ptx_type):
    if register == CARRY:
        return "addc.u32 t, 0, 0; st.global.u8 [at], t"
    if ptx_type == "pred":
        return f"selp.u32 t, 1, 0, {register.name}; st.global.u8 [at], t"
    return f"st.global.{_storage(ptx_type)} [at], {register.name}"


def assemble(texts):
    """Returns each cubin with the instructions in it. Those that ptxas refuses are left out."""
    if not texts:
        return []
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "sweep.ptx"), Path(folder, "sweep.cubin")
        source.write_text(_HEADER + "\n".join(kernel(index, text) for index, text in enumerate(texts)))
        run = subprocess.run(
            ["ptxas", "-arch=sm_90", source, "-o", cubin], capture_output=True, text=True, check=False
        )
        if run.returncode == 0:
            return [(cubin.read_bytes(), texts)]
    lines = {int(line) for line in re.findall(r"line (\d+); (?:error|fatal)", run.stderr)}
    accepted = [text for line, text in enumerate(texts, _HEADER.count("\n") + 1) if line not in lines]
    if len(accepted) < len(texts):
        return assemble(accepted)
    middle = len(texts) // 2  # the error names no line
    return assemble(texts[:middle]) + assemble(texts[middle:]) if middle else []


def _call(function, *arguments):
    status, *results = function(*arguments)
    if status:
        raise RuntimeError(f"{function.__name__} failed: {status!r}")
    return results[0] if results else None


def run(cubins):
    """Yields each instruction with its results."""
    sources, results = (_call(driver.cuMemAlloc, 4 * COLUMN) for _ in range(2))
    pointers = np.array([int(sources), int(results)], np.uint64)
    arguments = np.array([pointers.ctypes.data, pointers.ctypes.data + 8], np.uint64)
    for cubin, texts in cubins:
        module = _call(driver.cuModuleLoadData, cubin)
        for index, text in enumerate(texts):
            given, rows = inputs(form_of(text)), np.zeros((len(form_of(text).results), COLUMN), np.uint8)
            function = _call(driver.cuModuleGetFunction, module, f"k{index}".encode())
            _call(driver.cuMemcpyHtoD, sources, given.ctypes.data, given.nbytes)
            _call(driver.cuMemsetD8, results, 0, rows.nbytes)
            _call(
                driver.cuLaunchKernel, function, CASES // 256, 1, 1, 256, 1, 1, 0, 0, arguments.ctypes.data, 0
            )
            _call(driver.cuMemcpyDtoH, rows.ctypes.data, results, rows.nbytes)
            yield text, rows[:, : CASES * max(map(size_of, form_of(text).result_types))].copy()
        _call(driver.cuModuleUnload, module)


def save(results, origin):
    lines = [f"{t}\t{digest(form_of(t), results[t]) if t in results else REFUSED}" for t in candidates()]
    RECORDING.write_bytes(lzma.compress("\n".join([f"# {origin}", *lines, ""]).encode()))


def _save_raw(path, results):
    archive = io.BytesIO()
    np.savez(archive, **results)
    path.write_bytes(lzma.compress(archive.getvalue(), preset=2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--raw", type=Path)
    raw = parser.parse_args().raw
    _call(driver.cuInit, 0)
    device = _call(driver.cuDeviceGet, 0)
    _call(driver.cuCtxSetCurrent, _call(driver.cuDevicePrimaryCtxRetain, device))
    texts = candidates()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        batches = pool.map(
            assemble, [texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH)]
        )
        results = dict(run(cubin for batch in batches for cubin in batch))
        if raw:
            share = len(results) // _RAW_FILES + 1
            shares = [
                dict(list(results.items())[start : start + share]) for start in range(0, len(results), share)
            ]
            list(pool.map(_save_raw, [raw / f"raw{part}.npz.xz" for part in range(_RAW_FILES)], shares))
    name = _call(driver.cuDeviceGetName, 100, device).partition(b"\0")[0].decode()
    release = re.search(r"V[\d.]+", subprocess.check_output(["ptxas", "--version"], text=True))[0]
    save(results, f"{name}, ptxas {release}")
    print(f"recorded {len(results)} of {len(texts)} instructions on {name}")


if __name__ == "__main__":
    main()
