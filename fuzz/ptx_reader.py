"""PTX, all the way to native code, and through the linker."""

import random
import re

import atheris
from harness import fuzz

import cuore.simt.translation
from cuore import ptx
from cuore.compiler.pipeline import from_ptx
from cuore.compiler.text import decode
from cuore.simt import CompiledModule

KERNELS = [
    "void k(float* x, int n) { for (int i = threadIdx.x; i < n; i += 32) x[i] = sqrtf(x[i]) * 2; }",
    "void k(int* x) { __shared__ int s[32]; s[threadIdx.x] = *x; __syncthreads(); atomicAdd(x, s[3]); }",
    "void k(int* x) { *x = __shfl_xor_sync(~0u, x[threadIdx.x], 1) + __ballot_sync(~0u, *x); }",
    "void k(int* x) { int a[9] = {}; a[*x] = 1; *x = (*x ? f : g)(a[x[1]]) + *p + c[*x]; }",
    'void k(double2* x, short s) { printf("%d", s); x[1] = x[s]; x->x = (long long)x->y; }',
]
PRELUDE = """
__device__ int v = 1, *p = &v;
__constant__ int c[2] = {1, 2};
static __device__ __noinline__ int f(int n) { return n < 2 ? n : f(n - 1) + f(n - 2); }
static __device__ __noinline__ int g(int n) { return n; }
"""
TOKEN = re.compile(rb"[.%]?[\w$]+|\s+|.", re.DOTALL)
EXTRA = b"0 -1 3 64 4294967296 0f7FC00000 1.5 _ ! { } [ ] ( ) | .v2 .v4 .b8 .b128 .pred .f16 .local %laneid"


def compile_seed(kernel):
    program = cuore.Program(f"{PRELUDE} __global__ {kernel}", "c++", {"arch": "compute_90"})
    return re.sub(rb"//.*", b"", program.compile("ptx").code)


SEEDS = [compile_seed(kernel) for kernel in KERNELS]
WORDS = sorted({*EXTRA.split(), *(token for seed in SEEDS for token in TOKEN.findall(seed))})


def mutate(data, max_size, seed):
    """Most changes of bytes stop at the parser, so whole tokens and lines are changed more often."""
    chance = random.Random(seed)
    kind = chance.random()
    if kind < 0.1 or not data:
        return atheris.Mutate(data, max_size)
    pieces = data.splitlines(keepends=True) if kind < 0.3 else TOKEN.findall(data)
    index = chance.randrange(len(pieces))
    choices = pieces if kind < 0.3 else WORDS
    alike = [each for each in choices if each[:1] == pieces[index][:1]] if kind < 0.8 else []
    pieces[index] = chance.choice([b"", *(alike or choices)])
    return b"".join(pieces)[:max_size]


def read(data):
    text = decode(data)
    from_ptx(data, data)
    module = CompiledModule(text)
    if module.data_bytes < 1 << 20:
        module.initial_data(1 << 40)
    for name in module.kernel_names:
        module.kernel(name)
        module.specialize(name, (48, 1, 1))
    ptx.link([text, text.replace(".visible", ".weak")])


fuzz(read, SEEDS, custom_mutator=mutate)
