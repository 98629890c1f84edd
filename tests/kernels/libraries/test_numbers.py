"""The maths library, small floats, complex numbers, 128-bit integers and random numbers."""

import math
from importlib.metadata import distributions

import ml_dtypes
import numpy as np
import pytest

_FUNCTIONS = {
    "sin(x * 1e9)": lambda x: math.sin(x * 1e9),
    "tan(x)": math.tan,
    "exp(x)": math.exp,
    "log1p(x)": math.log1p,
    "pow(x, -2.7)": lambda x: x**-2.7,
    "cbrt(-x)": lambda x: math.cbrt(-x),
    "rsqrt(x)": lambda x: x**-0.5,
    "atan2(x, -3.0)": lambda x: math.atan2(x, -3),
    "asinh(x)": math.asinh,
    "erfc(x)": math.erfc,
    "tgamma(x)": math.gamma,
    "fmod(1e12, x)": lambda x: math.fmod(1e12, x),
    "remainder(77.0, x)": lambda x: math.remainder(77, x),
    "hypot(x, 1e-3)": lambda x: math.hypot(x, 1e-3),
    "erf(erfinv(x / 21))": lambda x: x / 21,
}
MATHS = (
    "__global__ void k(const double* in, double* out) { double x = in[threadIdx.x]; out += threadIdx.x;"
    + "".join(f"out[{row * 64}] = {call};" for row, call in enumerate(_FUNCTIONS))
    + "}"
)

NUMBERS = r"""
#include <cuda/std/complex>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

template <class Pair, class One> __device__ void arithmetic(float a, float b, float* out, One* total) {
    Pair x{One(a), One(b)}, y{One(b), One(a)};
    out[0] = (x + y).x, out[1] = (x * y).y, out[2] = __hmax2(x, -y).x, out[3] = __hlt2(x, y).y;
    out[4] = __shfl_xor_sync(~0u, x, 1).y;
    atomicAdd(total + threadIdx.x % 3, One(1));
}
__global__ void small_floats(const float* in, float* out, __half* halves, __nv_bfloat16* brains) {
    float a = in[threadIdx.x], b = in[63 - threadIdx.x];
    out += 13 * threadIdx.x;
    arithmetic<__half2>(a, b, out, halves);
    arithmetic<__nv_bfloat162>(a, b, out + 5, brains);
    out[10] = float(__nv_fp8_e4m3(a)), out[11] = float(__nv_fp8_e5m2(__half(a)));
    out[12] = float4(__nv_fp8x4_e4m3(float4{0, 0, b, 0})).z;
}

__global__ void complex_numbers(double* numbers) {
    auto& z = reinterpret_cast<cuda::std::complex<double>*>(numbers)[threadIdx.x];
    z = cuda::std::sqrt(z) * cuda::std::exp(z) / (cuda::std::log(z) + 9.0);
}

__global__ void wide(const unsigned long long* in, unsigned long long* out) {
    auto* numbers = reinterpret_cast<const unsigned __int128*>(in);
    auto* results = reinterpret_cast<unsigned __int128*>(out) + 6 * threadIdx.x;
    unsigned __int128 a = numbers[threadIdx.x], b = numbers[63 - threadIdx.x] >> 2 * threadIdx.x | 1;
    results[0] = a * b, results[1] = a / b, results[2] = a % b;
    results[3] = __int128(a) >> threadIdx.x * 2, results[4] = a - b;
    results[5] = (unsigned __int128)double(b >> 1);
}
"""

RANDOM = r"""
#include <curand_kernel.h>

__global__ void philox(unsigned* out) {
    curandStatePhilox4_32_10_t state;
    curand_init(0, 0, 0, &state);
    for (int i = 0; i < 4; ++i) out[i] = curand(&state);
}

template <class State> __device__ void draw(double* out) {
    State state, skipped;
    curand_init(7, threadIdx.x, 0, &state);
    curand_init(7, threadIdx.x, 100, &skipped);
    for (int i = 0; i < 100; ++i) curand(&state);
    out[0] = curand(&state) == curand(&skipped);
    for (int i = 0; i < 50; ++i) {
        double normal = curand_normal(&state);
        out[1] += curand_uniform_double(&state) / 50, out[2] += normal * normal / 50;
        out[3] += curand_poisson(&state, 4.0) / 50.0;
    }
}
__global__ void moments(double* out) {
    out += 12 * threadIdx.x;
    draw<curandStateXORWOW_t>(out), draw<curandStateMRG32k3a_t>(out + 4);
    draw<curandStatePhilox4_32_10_t>(out + 8);
}
"""
needs_curand = pytest.mark.skipif(
    not any(distributions(name="nvidia-curand")), reason="needs the curand extra"
)


def test_double_precision_functions(build):
    x, out = np.random.default_rng(0).uniform(0.01, 20, 64), np.zeros((len(_FUNCTIONS), 64))
    build(MATHS).k[1, 64](x, out)
    for row, (call, function) in zip(out, _FUNCTIONS.items(), strict=True):
        np.testing.assert_allclose(row, list(map(function, x)), rtol=4e-15, err_msg=call)


def test_small_floats_round_as_their_formats_do(build):
    a, out = np.random.default_rng(1).normal(0, 30, 64).astype("f4"), np.zeros((64, 13), "f4")
    totals = np.zeros(4, "f2"), np.zeros(4, ml_dtypes.bfloat16)
    build(NUMBERS, device_int128=True).small_floats[1, 64](a, out, *totals)
    expected = []
    for total in totals:
        x, y = a.astype(total.dtype), a[::-1].astype(total.dtype)
        expected += x + y, x * y, np.maximum(x, -y), y < x, y[np.arange(64) ^ 1]
        assert total.astype("f4").tolist() == [22, 21, 21, 0]
    eighths = a.astype(ml_dtypes.float8_e4m3fn)
    expected += eighths, a.astype("f2").astype(ml_dtypes.float8_e5m2), eighths[::-1]
    assert out.T.tolist() == [column.astype("f4").tolist() for column in expected]


def test_complex_functions(build):
    parts = np.random.default_rng(2).normal(0, 3, 128)
    z = parts.view("c16").copy()
    build(NUMBERS, device_int128=True).complex_numbers[1, 64](parts)
    np.testing.assert_allclose(parts.view("c16"), np.sqrt(z) * np.exp(z) / (np.log(z) + 9), rtol=1e-13)


def test_128_bit_integers(build):
    def as_integers(words):
        return [low | high << 64 for low, high in words.reshape(-1, 2).tolist()]

    words, out, expected = (
        np.random.default_rng(3).integers(2**64, size=128, dtype="u8"),
        np.zeros(768, "u8"),
        [],
    )
    build(NUMBERS, device_int128=True).wide[1, 64](words, out)
    numbers = as_integers(words)
    for t, a in enumerate(numbers):
        b = numbers[63 - t] >> 2 * t | 1
        expected += a * b, a // b, a % b, (a - (a >> 127 << 128)) >> 2 * t, a - b, int(float(b >> 1))
    assert as_integers(out) == [number % 2**128 for number in expected]


@needs_curand
def test_philox_gives_its_published_first_block(build):
    out = np.zeros(4, "u4")
    build(RANDOM).philox[1, 1](out)
    assert out.tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@needs_curand
def test_generators_skip_ahead_and_have_the_right_moments(build):
    out = np.zeros((128, 3, 4))
    build(RANDOM).moments[1, 128](out)
    assert out[..., 0].all()
    np.testing.assert_allclose(out.mean(0)[:, 1:], [[0.5, 1, 4]] * 3, rtol=0.06)
