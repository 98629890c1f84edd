__global__ void gather(const float* x, const int* at, float* y, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        if (at[i] >= 0) y[i] = x[at[i]];
}

__global__ void gather_shared(const float* x, const int* at, float* y, int n) {
    extern __shared__ volatile float s[];
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        if (at[i] >= 0) y[i] = s[at[i]];
}

__global__ void strided(const float* x, float* y, int step) {
    y[threadIdx.x] = 2 * x[threadIdx.x * step] + 1;  // </span><script>alert("&")</script> [bold]
}

__global__ void column(float* y) {
    __shared__ float tile[32][32];
    tile[threadIdx.x][0] = y[threadIdx.x];
    __syncthreads();
    y[threadIdx.x] = tile[0][threadIdx.x];
}

__global__ void ends(const float4* x, float* y) {
    float4 v = x[threadIdx.x];
    y[threadIdx.x] = v.x + v.w;
}

__global__ void branch(float* y) {
    if (threadIdx.x % 8 == 0)
        for (int i = 0; i < 50; ++i) y[threadIdx.x] = sqrtf(y[threadIdx.x] + i);
}

__global__ void count(const int* bin, int* total) {
    __shared__ int bins[32];
    atomicMax(&bins[bin[threadIdx.x]], threadIdx.x);
    atomicAdd(&total[bin[threadIdx.x]], 1);
}

__global__ void on_stack(float* y, int n) {
    float kept[256];
    for (int i = 0; i < n; ++i) kept[i] = y[i];
    y[threadIdx.x] = kept[n / 2];
}

__global__ void __launch_bounds__(1024, 2) spilling(float* y) {
    float kept[48];
#pragma unroll
    for (int i = 0; i < 48; ++i) kept[i] = y[i * 32 + threadIdx.x];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 48; ++i) y[i * 32 + threadIdx.x] = kept[47 - i];
}
