// case: {"grid": [4, 4, 1], "block": [16, 16, 1], "shmem": 0, "args": [{"in": "float32", "n": 4096, "lo": 0, "hi": 1}, {"in": "float32", "n": 4096, "lo": 0, "hi": 1}, {"out": "float32", "n": 4096}, {"scalar": "int32", "value": 64}]}
// counts: {"global_load_requests": 1024, "global_load_sectors": 4096, "global_store_requests": 128, "global_store_sectors": 512, "shared_load_instructions": 10240, "shared_store_instructions": 1024, "shared_wavefronts": 13312, "shared_wavefronts_ideal": 13312, "registers_per_thread": 32, "active_threads_per_instruction": 32}
extern "C" __global__ void k(const float* a, const float* b, float* c, int n) {
  __shared__ float sa[16][16], sb[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, col = blockIdx.x * 16 + x;
  float sum = 0;
  for (int t = 0; t < n; t += 16) {
    sa[y][x] = a[row * n + t + x];
    sb[y][x] = b[(t + y) * n + col];
    __syncthreads();
    for (int j = 0; j < 16; ++j) sum += sa[y][j] * sb[j][x];
    __syncthreads();
  }
  c[row * n + col] = sum;
}
