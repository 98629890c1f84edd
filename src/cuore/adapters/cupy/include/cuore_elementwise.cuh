// What the operation of an ElementwiseKernel can use.
#pragma once

#ifndef M_PI
#define M_PI 3.1415926535897932384626433832795
#endif
#define CUPY_FOR(i, n)                                                                   \
  for (ptrdiff_t i = static_cast<ptrdiff_t>(blockIdx.x) * blockDim.x + threadIdx.x; i < (n); \
       i += static_cast<ptrdiff_t>(blockDim.x) * gridDim.x)

// Stored in 16 bits, and computed with as a float.
class float16 {
 public:
  float16() = default;
  __device__ float16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits_) : "f"(value)); }
  template <class T> __device__ explicit float16(T value) : float16(static_cast<float>(value)) {}
  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits_));
    return value;
  }
  template <class T> __device__ float16& operator+=(const T& other) { return *this = *this + other; }
  template <class T> __device__ float16& operator-=(const T& other) { return *this = *this - other; }
  template <class T> __device__ float16& operator*=(const T& other) { return *this = *this * other; }
  template <class T> __device__ float16& operator/=(const T& other) { return *this = *this / other; }

 private:
  unsigned short bits_;
};

// Strides are in bytes. The spare item lets N be 0.
template <int N> struct CLayout {
  ptrdiff_t size, shape[N + 1], strides[N + 1];
};

template <class T, int N, bool kIsContiguous> struct CArray {
  static const int ndim = N;
  T* data_;
  const CLayout<N>& layout_;

  __device__ ptrdiff_t size() const { return layout_.size; }
  __device__ const ptrdiff_t* shape() const { return layout_.shape; }
  __device__ const ptrdiff_t* strides() const { return layout_.strides; }

  // An index counts the elements in C order.
  __device__ T& operator[](ptrdiff_t i) const {
    if (kIsContiguous) return data_[i];
    ptrdiff_t offset = 0;
    for (int axis = N - 1; axis > 0; i /= shape()[axis--]) offset += i % shape()[axis] * strides()[axis];
    return at(offset + i * strides()[0]);
  }

  template <class Index> __device__ T& operator[](const Index (&index)[N ? N : 1]) const {
    ptrdiff_t offset = 0;
    for (int axis = 0; axis < N; ++axis) offset += index[axis] * strides()[axis];
    return at(offset);
  }

  __device__ T& at(ptrdiff_t offset) const { return *(T*)((const char*)data_ + offset); }
};

template <int N> struct CIndexer {
  static const int ndim = N;
  const CLayout<N>& layout_;
  ptrdiff_t index_[N ? N : 1];

  __device__ ptrdiff_t size() const { return layout_.size; }
  __device__ const auto& get() const { return index_; }
  __device__ void set(ptrdiff_t i) {
    for (int axis = N - 1; axis >= 0; i /= layout_.shape[axis--]) index_[axis] = i % layout_.shape[axis];
  }
};
