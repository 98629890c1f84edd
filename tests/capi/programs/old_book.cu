// Written as for CUDA 8. It builds only with the names that cuore supplies.
#include "expect.h"

__global__ void warp(int* out) {
  int sum = threadIdx.x;
  for (int step = 16; step; step /= 2) sum += __shfl_down(sum, step);
  const float first = __shfl(threadIdx.x + 0.5f, 3, 8);
  const unsigned odd = __ballot(threadIdx.x & 1);
  const int votes = __any(threadIdx.x == 7) + 2 * __all(threadIdx.x < 31);
  if (threadIdx.x == 0) out[0] = sum, out[1] = odd, out[2] = votes;
  if (threadIdx.x == 9) out[3] = first * 2;
}

int main() {
  struct cudaDeviceProp properties;
  int clockRate, *out;
  OK(cudaGetDeviceProperties(&properties, 0));
  OK(cudaDeviceGetAttribute(&clockRate, cudaDevAttrClockRate, 0));
  IS(properties.clockRate, clockRate);
  IS(properties.warpSize, 32);
  OK(cudaMallocManaged(&out, 16));
  OK(cudaMemAdvise(out, 16, cudaMemAdviseSetPreferredLocation, cudaCpuDeviceId));
  OK(cudaMemPrefetchAsync(out, 16, 0));
  warp<<<1, 32>>>(out);
  OK(cudaThreadSynchronize());
  IS(out[0], 496), IS(unsigned(out[1]), 0xAAAAAAAA), IS(out[2], 1), IS(out[3], 23);
  CUcontext context;
  OK(cuCtxCreate(&context, 0, 0));
  if (!failures) puts("ok");
}
