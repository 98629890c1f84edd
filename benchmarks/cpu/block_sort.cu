#include <cub/block/block_radix_sort.cuh>

extern "C" __global__ void __launch_bounds__(128) block_sort(const unsigned* in, unsigned* out) {
  using Sort = cub::BlockRadixSort<unsigned, 128, 8>;
  __shared__ Sort::TempStorage storage;
  unsigned keys[8];
  int first = (blockIdx.x * 128 + threadIdx.x) * 8;
  for (int j = 0; j < 8; j++) keys[j] = in[first + j];
  Sort(storage).Sort(keys);
  for (int j = 0; j < 8; j++) out[first + j] = keys[j];
}
