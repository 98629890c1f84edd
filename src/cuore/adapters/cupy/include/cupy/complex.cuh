// CuPy's `complex<T>`, which is Thrust's with a few more functions, all in the global namespace.
#pragma once
#include <thrust/complex.h>

namespace thrust {
template <class T> __host__ __device__ T real(const complex<T>& z) { return z.real(); }
template <class T> __host__ __device__ T imag(const complex<T>& z) { return z.imag(); }
}  // namespace thrust

using thrust::complex;
using thrust::arg, thrust::conj, thrust::imag, thrust::real;
using thrust::exp, thrust::log, thrust::log10;
using thrust::acos, thrust::asin, thrust::atan, thrust::cos, thrust::sin, thrust::tan;
using thrust::acosh, thrust::asinh, thrust::atanh, thrust::cosh, thrust::sinh, thrust::tanh;

template <class T> __host__ __device__ bool isnan(complex<T> z) { return isnan(z.real()) || isnan(z.imag()); }
template <class T> __host__ __device__ bool isinf(complex<T> z) { return isinf(z.real()) || isinf(z.imag()); }
template <class T> __host__ __device__ bool isfinite(complex<T> z) { return !isnan(z) && !isinf(z); }
