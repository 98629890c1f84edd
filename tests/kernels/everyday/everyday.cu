// Kernels as people write them, for test_everyday_kernels.py.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp16.h>
#include <float.h>
#include <math.h>
#include <stdint.h>
namespace cg = cooperative_groups;

__constant__ float taps[25];

__global__ void convolve(const float* __restrict__ in, float* __restrict__ out, int h, int w) {
    __shared__ float tile[20][20];
    for (int i = threadIdx.y * 16 + threadIdx.x; i < 400; i += 256) {
        int y = blockIdx.y * 16 + i / 20 - 2, x = blockIdx.x * 16 + i % 20 - 2;
        tile[i / 20][i % 20] = y >= 0 && y < h && x >= 0 && x < w ? in[y * w + x] : 0;
    }
    __syncthreads();
    int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
    if (x >= w || y >= h) return;
    float sum = 0;
    for (int j = 0; j < 5; ++j)
        for (int i = 0; i < 5; ++i) sum += taps[j * 5 + i] * tile[threadIdx.y + j][threadIdx.x + i];
    out[y * w + x] = sum;
}

__global__ void tree_scan(const int* in, int* out) {
    extern __shared__ int sums[];
    int t = threadIdx.x, n = 2 * blockDim.x, base = blockIdx.x * n, step = 1;
    sums[2 * t] = in[base + 2 * t], sums[2 * t + 1] = in[base + 2 * t + 1];
    for (int d = n / 2; d > 0; d /= 2, step *= 2) {
        __syncthreads();
        if (t < d) sums[step * (2 * t + 2) - 1] += sums[step * (2 * t + 1) - 1];
    }
    if (t == 0) sums[n - 1] = 0;
    for (int d = 1; d < n; d *= 2) {
        step /= 2;
        __syncthreads();
        if (t < d) {
            int a = step * (2 * t + 1) - 1, b = a + step, left = sums[a];
            sums[a] = sums[b], sums[b] += left;
        }
    }
    __syncthreads();
    out[base + 2 * t] = sums[2 * t], out[base + 2 * t + 1] = sums[2 * t + 1];
}

__global__ void expand(const int* starts, const int* edges, int* depth, const int* frontier, int n, int level,
                       int* next, int* count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    for (int e = starts[frontier[i]]; e < starts[frontier[i] + 1]; ++e)
        if (atomicCAS(&depth[edges[e]], -1, level) == -1) next[atomicAdd(count, 1)] = edges[e];
}

// Each thread takes one placing of the first three rows.
__global__ void queens(int n, unsigned long long* total) {
    int id = blockIdx.x * blockDim.x + threadIdx.x;
    if (id >= n * n * n) return;
    unsigned columns[16] = {}, left[16] = {}, right[16] = {}, open[16], all = (1u << n) - 1, found = 0;
    for (int row = 0; row < 3; ++row, id /= n) {
        unsigned bit = 1u << id % n;
        if (bit & (columns[0] | left[0] | right[0])) return;
        columns[0] |= bit, left[0] = (left[0] | bit) << 1, right[0] = (right[0] | bit) >> 1;
    }
    open[0] = all & ~(columns[0] | left[0] | right[0]);
    for (int d = 0; d >= 0;) {
        if (!open[d]) { --d; continue; }
        unsigned bit = open[d] & -open[d];
        open[d] ^= bit;
        if ((columns[d] | bit) == all) { ++found; continue; }
        columns[d + 1] = columns[d] | bit, left[d + 1] = (left[d] | bit) << 1, right[d + 1] = (right[d] | bit) >> 1;
        ++d;
        open[d] = all & ~(columns[d] | left[d] | right[d]);
    }
    atomicAdd(total, found);
}

struct Vec {
    float x, y, z;
    __device__ Vec operator-(Vec o) const { return {x - o.x, y - o.y, z - o.z}; }
    __device__ Vec operator*(float s) const { return {x * s, y * s, z * s}; }
    __device__ float dot(Vec o) const { return x * o.x + y * o.y + z * o.z; }
};
struct Sphere { Vec centre; float radius; };

__device__ __noinline__ float shade(const Sphere* spheres, int n, Vec from, Vec along, int bounces) {
    float nearest = FLT_MAX;
    int hit = -1;
    for (int i = 0; i < n; ++i) {
        Vec to = spheres[i].centre - from;
        float b = to.dot(along), d = b * b - to.dot(to) + spheres[i].radius * spheres[i].radius;
        if (d > 0 && b - sqrtf(d) > 1e-2f && b - sqrtf(d) < nearest) nearest = b - sqrtf(d), hit = i;
    }
    if (hit < 0) return along.y;
    if (bounces == 0) return 0;
    Vec point = from - along * -nearest, normal = (point - spheres[hit].centre) * (1 / spheres[hit].radius);
    return 0.1f + 0.5f * shade(spheres, n, point, along - normal * (2 * along.dot(normal)), bounces - 1);
}

__global__ void trace(const Sphere* spheres, int n, float* image, int side) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    Vec along{float(x) / side - 0.5f, float(y) / side - 0.5f, 1};
    image[y * side + x] = shade(spheres, n, {0, 0, 0}, along * rsqrtf(along.dot(along)), 2);
}

__global__ void bitonic(float* keys) {
    __shared__ float s[512];
    unsigned t = threadIdx.x;
    s[t] = keys[blockIdx.x * 512 + t];
    for (unsigned k = 2; k <= 512; k *= 2)
        for (unsigned j = k / 2; j > 0; j /= 2) {
            __syncthreads();
            if (unsigned other = t ^ j; other > t && (s[t] > s[other]) == !(t & k)) {
                float kept = s[t];
                s[t] = s[other], s[other] = kept;
            }
        }
    __syncthreads();
    keys[blockIdx.x * 512 + t] = s[t];
}

__global__ void fft(const float2* in, float2* out) {
    __shared__ float2 s[512];
    int t = threadIdx.x;
    for (int i = t; i < 512; i += 256) s[__brev(i) >> 23] = in[blockIdx.x * 512 + i];
    for (int half = 1; half < 512; half *= 2) {
        __syncthreads();
        int k = t % half, i = t / half * 2 * half + k;
        float sine, cosine;
        sincosf(-float(M_PI) * k / half, &sine, &cosine);
        float2 a = s[i], b = s[i + half], c = {b.x * cosine - b.y * sine, b.x * sine + b.y * cosine};
        s[i] = {a.x + c.x, a.y + c.y}, s[i + half] = {a.x - c.x, a.y - c.y};
    }
    __syncthreads();
    for (int i = t; i < 512; i += 256) out[blockIdx.x * 512 + i] = s[i];
}

__global__ void assign(const float* points, const float* centres, int n, int k, int d, float* sums, int* sizes) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float least = INFINITY;
        int best = 0;
        for (int c = 0; c < k; ++c) {
            float distance = 0;
            for (int j = 0; j < d; ++j) {
                float gap = points[i * d + j] - centres[c * d + j];
                distance += gap * gap;
            }
            if (distance < least) least = distance, best = c;
        }
        atomicAdd(&sizes[best], 1);
        for (int j = 0; j < d; ++j) atomicAdd(&sums[best * d + j], points[i * d + j]);
    }
}

__global__ void layer_norm(const __half2* in, __half2* out, int pairs) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    int row = blockIdx.x * warp.meta_group_size() + warp.meta_group_rank();
    float sum = 0, squares = 0;
    for (int i = warp.thread_rank(); i < pairs; i += 32) {
        float2 v = __half22float2(in[row * pairs + i]);
        sum += v.x + v.y, squares += v.x * v.x + v.y * v.y;
    }
    float mean = cg::reduce(warp, sum, cg::plus<float>()) / (2 * pairs);
    float scale = rsqrtf(cg::reduce(warp, squares, cg::plus<float>()) / (2 * pairs) - mean * mean);
    for (int i = warp.thread_rank(); i < pairs; i += 32)
        out[row * pairs + i] = (in[row * pairs + i] - __float2half2_rn(mean)) * __float2half2_rn(scale);
}

__global__ void insert(unsigned long long* table, unsigned mask, const unsigned long long* keys, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    for (unsigned slot = keys[i] * 0x9E3779B97F4A7C15ull >> 40;; ++slot) {
        unsigned long long seen = atomicCAS(&table[slot & mask], 0, keys[i]);
        if (seen == 0 || seen == keys[i]) return;
    }
}

__global__ void median(const uint8_t* in, uint8_t* out, int h, int w) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h) return;
    uint8_t window[9];
    for (int i = 0; i < 9; ++i) {
        uint8_t value = in[min(max(y + i / 3 - 1, 0), h - 1) * w + min(max(x + i % 3 - 1, 0), w - 1)];
        int j = i;
        for (; j > 0 && window[j - 1] > value; --j) window[j] = window[j - 1];
        window[j] = value;
    }
    out[y * w + x] = window[4];
}

__global__ void keep_positive(const double* in, int n, double* out, int* count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && in[i] > 0) {
        auto active = cg::coalesced_threads();
        int first = active.thread_rank() == 0 ? atomicAdd(count, active.size()) : 0;
        out[active.shfl(first, 0) + active.thread_rank()] = in[i];
    }
}
