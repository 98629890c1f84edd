// case: {"grid": [8, 1, 1], "block": [256, 1, 1], "shmem": 0, "args": [{"in": "float32", "n": 2048, "lo": 0, "hi": 1}, {"out": "float32", "n": 8}]}
// counts: {"global_load_requests": 64, "global_load_sectors": 256, "global_store_requests": 8, "global_store_sectors": 8, "shared_load_instructions": 1032, "shared_store_instructions": 576, "shared_wavefronts": 1200, "shared_wavefronts_ideal": 360, "registers_per_thread": 16, "active_threads_per_instruction": 31.77}
extern "C" __global__ void k(const float* x, float* y) {
  __shared__ float s[256];
  int t = threadIdx.x;
  s[t] = x[blockIdx.x * 256 + t];
  for (int step = 1; step < blockDim.x; step *= 2) {
    __syncthreads();
    int i = 2 * step * t;
    if (i < blockDim.x) s[i] += s[i + step];
  }
  if (t == 0) y[blockIdx.x] = s[0];
}
