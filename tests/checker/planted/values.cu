// Each kernel has a fault if FAULT is 1, and is its own fixed twin if it is 0. test_planted.py has the format.
#define KERNEL(name) extern "C" __global__ void name(int* a, int* b, int* fresh, int n)
#define TID int(threadIdx.x)
#define GID int(blockIdx.x * blockDim.x + threadIdx.x)

// uninitialized
KERNEL(local_array_never_zeroed) {
  int bins[8];
  for (int i = 0; i < (FAULT ? n / 64 : 8); ++i) bins[i] = 0;
  b[TID] = bins[a[TID] % 8] + 1;  // here
}

// out-of-bounds
KERNEL(local_array_into_the_next) {
  int first[8], second[8];
  for (int i = 0; i < 8; ++i) first[i] = a[i], second[i] = a[8 + i];
  b[TID] = first[TID % (8 + FAULT)];  // here
  b[32 + TID] = second[TID % 8];
}

// uninitialized variable=tile
KERNEL(unwritten_value_that_decides_a_branch) {
  __shared__ int tile[32];
  if (TID < 16) tile[TID] = a[TID];
  __syncthreads();
  int value = tile[31 - TID];  // here
  if (TID >= 16 - FAULT && value > 3) atomicAdd(b, 1);
}

// uninitialized variable=second
KERNEL(unwritten_value_followed_through_a_copy) {
  __shared__ int first[32], second[32];
  if (TID < 16) first[TID] = a[TID];
  __syncthreads();
  second[TID] = first[31 - TID] + 1;
  __syncthreads();
  if (TID < 16 + FAULT) b[TID] = second[31 - TID];  // here
}

// uninitialized variable=fresh
KERNEL(unwritten_global_memory_followed_through_a_copy) {
  if (TID < 31) fresh[TID] = n;
  fresh[32 + TID] = *(volatile int*)&fresh[TID];
  __syncthreads();
  if (TID >= 1 - FAULT) b[TID] = 2 * fresh[63 - TID];  // here
}

struct Padded {
  char tag;
  double value;
};

// uninitialized variable=items
KERNEL(member_beside_padding) {
  __shared__ Padded items[32];
  items[TID].tag = 1;
  if (!FAULT) items[TID].value = n;
  __syncthreads();
  if (!FAULT) reinterpret_cast<Padded*>(a)[TID] = items[31 - TID];
  b[TID] = items[TID ^ 1].value;  // here
}

// uninitialized block=11
KERNEL(shuffle_from_a_lane_outside_the_mask) {
  int other = __shfl_down_sync(0x7ff, a[TID], 4);  // here
  b[TID] = FAULT || TID + 4 < 11 ? other + 1 : 0;
}

// division-by-zero
KERNEL(remainder_by_zero) {
  b[TID] = n % a[TID + !FAULT];  // here
}

// nan nan=1
KERNEL(softmax_without_its_maximum) {
  float x = a[TID] * 4.0f, masked = TID % 2 ? -__int_as_float(0x7f800000) : x;
  float weight = expf(FAULT ? masked : masked - 124);  // here
  b[TID] = __float_as_int(weight / (weight + 1));
}

// nan nan=1
KERNEL(logarithm_of_zero) {
  reinterpret_cast<float*>(b)[TID] = logf(a[TID] + !FAULT);  // here
}
