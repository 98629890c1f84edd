// case: {"grid": [4, 4, 1], "block": [32, 8, 1], "shmem": 0, "args": [{"in": "float32", "n": 16384, "lo": 0, "hi": 1}, {"out": "float32", "n": 16384}]}
// counts: {"global_load_requests": 512, "global_load_sectors": 2048, "global_store_requests": 512, "global_store_sectors": 2048, "shared_load_instructions": 512, "shared_store_instructions": 512, "shared_wavefronts": 1024, "shared_wavefronts_ideal": 1024, "registers_per_thread": 32, "active_threads_per_instruction": 32}
extern "C" __global__ void k(const float* a, float* b) {
  __shared__ float tile[32][33];
  int x = blockIdx.x * 32, y = blockIdx.y * 32;
  for (int r = threadIdx.y; r < 32; r += 8) tile[r][threadIdx.x] = a[(y + r) * 128 + x + threadIdx.x];
  __syncthreads();
  for (int r = threadIdx.y; r < 32; r += 8) b[(x + r) * 128 + y + threadIdx.x] = tile[threadIdx.x][r];
}
