// case: {"grid": [2, 1, 1], "block": [128, 1, 1], "shmem": 0, "args": [{"in": "float32", "n": 4096, "lo": 0, "hi": 1}, {"out": "float32", "n": 1024}, {"scalar": "int32", "value": 2}]}
// counts: {"global_load_requests": 32, "global_load_sectors": 512, "global_store_requests": 8, "global_store_sectors": 128, "shared_load_instructions": 8, "shared_store_instructions": 32, "shared_wavefronts": 192, "shared_wavefronts_ideal": 160, "registers_per_thread": 17, "active_threads_per_instruction": 32}
extern "C" __global__ void k(const float4* x, float4* y, int stride) {
  __shared__ float4 s[512];
  for (int j = threadIdx.x; j < 512; j += blockDim.x) s[j] = x[blockIdx.x * 512 + j];
  __syncthreads();
  y[blockIdx.x * 128 + threadIdx.x] = s[threadIdx.x * stride];
}
