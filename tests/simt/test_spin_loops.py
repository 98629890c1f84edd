"""A loop that waits for another block ends, by whatever way the value that it polls decides its exit."""

import pytest

import cuore
from cuore.simt import CompiledModule

# Each is one iteration, which sets `done` once `FLAG` is set. `seen` and `scratch` start as zeros.
RELAYS = {
    "shared_store": "if (!t) seen[0] = FLAG; SYNC; done = seen[0]; SYNC;",
    "shared_reduction": "atomicOr(seen, FLAG); SYNC; done = seen[0]; SYNC;",
    "shared_exchange": "out[t] = atomicExch(seen + t % 2, FLAG); SYNC; done = seen[0] & seen[1]; SYNC;",
    "global_reduction": "atomicMax(scratch, FLAG); SYNC; done = scratch[0]; SYNC;",
    "address": "seen[FLAG] = 1; SYNC; done = seen[1]; SYNC;",
    "barrier_reduction": "atomicAdd(seen, FLAG); SYNC; done = __syncthreads_or(seen[0]);",
    "warp_barrier": "atomicOr(seen + t / 32, FLAG); __syncwarp(); done = seen[t / 32]; __syncwarp();",
    "own_reduction": "atomicOr(seen + t, FLAG); done = seen[t];",
    "own_alias": "scratch[t] = FLAG; done = alias[t];",
    "local_array": "own[t & 7] = FLAG; done = own[(t + out[64]) & 7];",
    "shuffle": "done = __shfl_sync(~0u, FLAG, 5);",
}
SOURCE = "#define FLAG *(volatile int*)flag\n#define SYNC __syncthreads()\n" + "".join(
    f"""extern "C" __global__ void {name}(int* flag, int* scratch, int* alias, int* out) {{
        [[maybe_unused]] __shared__ int seen[64];
        [[maybe_unused]] int t = threadIdx.x, own[8] = {{}}, done;
        if (blockIdx.x == 1) {{ atomicExch(flag, 1); return; }}
        seen[t] = 0;
        SYNC;
        do {{ {relay} }} while (!done);
        out[t] = 7;
    }}\n"""
    for name, relay in RELAYS.items()
)


def test_the_first_block_waits_for_the_second_on_one_thread(run_python):
    program = f"""
        import faulthandler, numpy as np, cuore
        faulthandler.dump_traceback_later(60, exit=True)
        module = cuore.compile({SOURCE!r})
        for name in {list(RELAYS)}:
            scratch, out = np.zeros(64, "i4"), np.zeros(65, "i4")
            module[name][2, 64](np.zeros(1, "i4"), scratch, scratch, out)
            assert (out[:64] == 7).all(), name
    """
    run_python(program, CUORE_BACKEND="cpu", CUORE_CPU_THREADS="1")


@pytest.mark.parametrize(
    "step", ["atomicAdd(count + x[i], 1);", "if (x[i] > 0) list[atomicAdd(count, 1)] = x[i];"]
)
def test_a_loop_that_only_counts_or_appends_does_not_yield(step, monkeypatch, capsys):
    source = f"""extern "C" __global__ void k(const int* x, int* list, int* count, int n) {{
        for (int i = threadIdx.x; i < n; i += blockDim.x) {{ {step} }}
    }}"""
    text = cuore.Program(source, "c++", cuore.ProgramOptions(arch="sm_90")).compile("ptx").code.decode()
    monkeypatch.setenv("CUORE_DUMP", "insert_yields")
    CompiledModule(text).kernel("k")
    graph = capsys.readouterr().err
    assert "atom" in graph
    assert "cuore_yield" not in graph
