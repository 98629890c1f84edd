"""Time PTX to native code, for kernels of several kinds and lengths, and the same from the cache."""

import os
import tempfile
import time

os.environ["CUORE_BACKEND"] = "cpu"

import cuore
from cuore.simt import CompiledModule

STEPS = {
    "arithmetic": "v = v * (v + {k}.f) - w; w += v * {k}.5f;",
    "contiguous memory": "v += x[i + n * {k}]; y[i + n * {k}] = v;",
    "gathers": "j = index[j + {k}]; v += x[j];",
    "divergent branches": "if (v > {k}.f) {{ v = v * w - x[i + {k}]; y[i] = v; }} w += v;",
}


def kernel(step, repeats):
    body = "\n".join(step.format(k=k + 1) for k in range(repeats))
    source = f"""extern "C" __global__ void k(const float* x, float* y, const int* index, int n) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x, j = i;
        float v = x[i], w = y[i];
        {body}
        y[i] = v + w;
    }}"""
    ptx = cuore.Program(source, "c++").compile("ptx").code.decode()
    return ptx, sum(line.endswith(";") and not line.lstrip().startswith(".") for line in ptx.splitlines())


def milliseconds(ptx):
    start = time.process_time()
    CompiledModule(ptx).specialize("k", (256, 1, 1))
    return (time.process_time() - start) * 1e3


def main():
    milliseconds(kernel(STEPS["gathers"], 1)[0])  # imports
    print(f"{'kind':20}{'instructions':>13}{'ms':>8}{'ms each':>9}{'cached ms':>11}")
    for kind, step in STEPS.items():
        per_step = (kernel(step, 40)[1] - kernel(step, 20)[1]) / 20
        for size in (150, 1000, 5000):
            ptx, count = kernel(step, round((size - 20) / per_step))
            cold = milliseconds(ptx)
            print(f"{kind:20}{count:13}{cold:8.0f}{cold / count:9.2f}{milliseconds(ptx):11.1f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["CUORE_CACHE_DIR"]:
        main()
