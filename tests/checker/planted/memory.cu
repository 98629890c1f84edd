// Each kernel has a fault if FAULT is 1, and is its own fixed twin if it is 0. test_planted.py has the format.
#include <cuda_fp16.h>

#define KERNEL(name) extern "C" __global__ void name(int* a, int* b, int* fresh, int n)
#define TID int(threadIdx.x)
#define GID int(blockIdx.x * blockDim.x + threadIdx.x)

// out-of-bounds grid=3 block=128 variable=a
KERNEL(write_one_past_the_end) {
  if (GID < n + FAULT) a[GID] = 1;  // here
}

// out-of-bounds block=256 variable=a
KERNEL(read_before_the_start) {
  if (FAULT || TID > 0) b[TID] = a[TID - 1];  // here
}

// out-of-bounds variable=a
KERNEL(overrun_that_lands_in_another_argument) {
  a[FAULT * n + TID] = 1;  // here
}

// out-of-bounds variable=fresh
KERNEL(overrun_into_a_buffers_padding) {
  fresh[n - 32 + TID + FAULT] = 1;  // here
}

// out-of-bounds variable=a
KERNEL(atomic_past_the_end) {
  atomicAdd(a + n - 1 + FAULT, 1);  // here
}

// out-of-bounds variable=a
KERNEL(vector_that_straddles_the_end) {
  int4 v = reinterpret_cast<int4*>(a)[n / 4 - 1 + FAULT];  // here
  b[TID] = v.x + v.y + v.z + v.w;
}

// out-of-bounds variable=b
KERNEL(pointer_chosen_by_lane) {
  int* p = TID % 2 ? a + 8 : b + n - 31 + FAULT;
  p[TID] = 1;  // here
}

// out-of-bounds variable=a
KERNEL(pointer_stepped_in_a_loop) {
  int sum = 0;
#pragma unroll 1
  for (int* p = a + TID; p < a + n + FAULT; p += 32) sum += *p;  // here
  b[TID] = sum;
}

// out-of-bounds
KERNEL(null_pointer) {
  int* p = FAULT ? reinterpret_cast<int*>(size_t(b[0])) : a;
  p[TID] = 1;  // here
}

// out-of-bounds variable=first
KERNEL(shared_array_into_the_next) {
  __shared__ int first[32], second[32];
  second[TID] = first[TID] = 1;
  __syncthreads();
  first[TID + FAULT] = 2;  // here
  __syncthreads();
  a[TID] = first[31 - TID] + second[31 - TID];
}

// out-of-bounds variable=second
KERNEL(shared_array_into_the_previous) {
  __shared__ int first[32], second[32];
  second[TID] = first[TID] = TID;
  __syncthreads();
  a[TID] = first[31 - TID];
  b[TID] = second[31 - TID - FAULT];  // here
}

// out-of-bounds shared=128 variable=pool
KERNEL(dynamic_shared) {
  extern __shared__ int pool[];
  pool[TID + FAULT] = TID;  // here
  __syncthreads();
  a[TID] = pool[31];
}

__device__ __noinline__ void put(int* where, int index) {
  where[index] = 1;  // here:shared_through_a_generic_pointer
}

// out-of-bounds variable=left
KERNEL(shared_through_a_generic_pointer) {
  __shared__ int left[32], right[32];
  put(a, TID);
  put(right, TID);
  put(left, TID + FAULT);
}

__constant__ int weights[8], beyond[8];

// out-of-bounds variable=weights
KERNEL(constant_array) {
  a[TID] = beyond[TID % 8];
  b[TID] = weights[TID % (8 + FAULT)];  // here
}

__device__ int table[32], neighbour[32];

// out-of-bounds variable=table
KERNEL(device_array) {
  neighbour[TID] = 1;
  table[TID + FAULT] = 1;  // here
}

// out-of-bounds
KERNEL(local_array) {
  int own[16];
  for (int i = 0; i < 16; ++i) own[i] = a[i];
  b[TID] = own[TID % (16 + FAULT)];  // here
}

// out-of-bounds block=1
KERNEL(kernel_heap_overrun) {
  volatile int* p = static_cast<int*>(malloc(12));
  p[2 + FAULT] = 1;  // here
  free(const_cast<int*>(p));
}

// out-of-bounds variable=a
KERNEL(inside_a_header) {
  atomicAdd(reinterpret_cast<__half2*>(a) + n - 1 + FAULT, __half2(1, 1));  // here
}

// use-after-free block=1
KERNEL(kernel_heap_after_free) {
  volatile int* p = static_cast<int*>(malloc(16));
  if (FAULT) free(const_cast<int*>(p));
  p[1] = 1;  // here
  if (!FAULT) free(const_cast<int*>(p));
}

// misaligned variable=a
KERNEL(misaligned_word) {
  b[TID] = *reinterpret_cast<int*>(reinterpret_cast<char*>(a) + 4 * TID + 2 * FAULT);  // here
}

// misaligned variable=fresh
KERNEL(misaligned_vector) {
  reinterpret_cast<int4*>(fresh + 4 - FAULT)[TID] = reinterpret_cast<int4*>(a)[TID];  // here
}

// misaligned variable=bytes
KERNEL(misaligned_shared_atomic) {
  __shared__ __align__(8) int bytes[4];
  if (TID < 4) bytes[TID] = 0;
  __syncthreads();
  a[TID] = atomicAdd(reinterpret_cast<unsigned long long*>(bytes + FAULT), 1);  // here
}

// uninitialized variable=fresh
KERNEL(buffer_never_written) {
  if (!FAULT) fresh[TID] = n;
  __syncthreads();
  a[TID] = fresh[31 - TID];  // here
}

// uninitialized variable=fresh
KERNEL(one_byte_never_written) {
  auto* bytes = reinterpret_cast<unsigned char*>(fresh);
  if (TID != 5 || !FAULT) bytes[TID] = 7;
  __syncthreads();
  a[TID] = bytes[31 - TID];  // here
}

// uninitialized variable=fresh
KERNEL(counter_never_zeroed) {
  if (TID == 0 && !FAULT) *fresh = 0;
  __syncthreads();
  atomicAdd(fresh, 1);  // here
}

// uninitialized grid=4 block=64 variable=tile
KERNEL(shared_written_only_by_an_earlier_block) {
  __shared__ int tile[64];
  if (blockIdx.x < 3 || TID < 64 - FAULT) tile[TID] = a[TID];
  __syncthreads();
  b[GID] = tile[63 - TID];  // here
}

// uninitialized variable=bins
KERNEL(shared_histogram_never_zeroed) {
  __shared__ int bins[32];
  if (!FAULT) bins[TID] = 0;
  __syncthreads();
  atomicAdd(&bins[a[TID] % 32], 1);  // here
  __syncthreads();
  b[TID] = bins[a[TID] % 32];
}

// uninitialized variable=quad
KERNEL(one_element_of_a_vector) {
  __shared__ __align__(16) int quad[4];
  if (TID < 4 - FAULT) quad[TID] = a[TID];
  __syncthreads();
  int4 v = *reinterpret_cast<int4*>(quad);  // here
  b[TID] = v.x + v.y + v.z + v.w;
}
