// Kernels as courses, Rodinia, PolyBench and language-model code write them. See portable.h for the macros.

// A thread for each row.
KERNEL gemv(int rows, int n, GLOBAL const float* A, GLOBAL const float* x, GLOBAL float* y) {
  int row = INDEX(x);
  if (row >= rows) return;
  float sum = 0.f;
  for (int j = 0; j < n; j++) sum += A[row * n + j] * x[j];
  y[row] = sum;
}
KERNEL layernorm(int rows, int n, GLOBAL const float* in, GLOBAL const float* weight, GLOBAL const float* bias,
                 GLOBAL float* out) {
  int row = INDEX(x);
  if (row >= rows) return;
  GLOBAL const float* x = in + row * n;
  float mean = 0.f, variance = 0.f;
  for (int i = 0; i < n; i++) mean += x[i];
  mean /= n;
  for (int i = 0; i < n; i++) variance += (x[i] - mean) * (x[i] - mean);
  float scale = 1.f / sqrtf(variance / n + 1e-5f);
  for (int i = 0; i < n; i++) out[row * n + i] = scale * (x[i] - mean) * weight[i] + bias[i];
}
// The sums are kept in memory, as PolyBench keeps them.
KERNEL gesummv(int n, float alpha, float beta, GLOBAL const float* A, GLOBAL const float* B, GLOBAL const float* x,
               GLOBAL float* partial, GLOBAL float* y) {
  int i = INDEX(x);
  if (i < n) {
    partial[i] = y[i] = 0.f;
    for (int j = 0; j < n; j++) {
      partial[i] += A[i * n + j] * x[j];
      y[i] += B[i * n + j] * x[j];
    }
    y[i] = alpha * partial[i] + beta * y[i];
  }
}
KERNEL row_softmax(int rows, int n, GLOBAL const float* in, GLOBAL float* out) {
  int row = INDEX(x);
  if (row >= rows) return;
  in += (size_t)row * n, out += (size_t)row * n;
  float top = -3e38f, sum = 0.f;
  for (int j = 0; j < n; j++) top = fmaxf(top, in[j]);
  for (int j = 0; j < n; j++) sum += out[j] = expf(in[j] - top);
  for (int j = 0; j < n; j++) out[j] /= sum;
}

// Short rows, whose length is known only at run time.
KERNEL kmeans(int n, int k, int d, GLOBAL const float* points, GLOBAL const float* centres, GLOBAL int* labels) {
  int i = INDEX(x);
  if (i >= n) return;
  float best = 3e38f;
  int label = 0;
  for (int c = 0; c < k; c++) {
    float distance = 0.f;
    for (int j = 0; j < d; j++) {
      float apart = points[i * d + j] - centres[c * d + j];
      distance += apart * apart;
    }
    if (distance < best) best = distance, label = c;
  }
  labels[i] = label;
}
KERNEL dense_layer(int n, int inputs, int outputs, GLOBAL const float* x, GLOBAL const float* weights,
                   GLOBAL float* y) {
  int sample = INDEX(x);
  if (sample >= n) return;
  for (int o = 0; o < outputs; o++) {
    float sum = 0.f;
    for (int j = 0; j < inputs; j++) sum += weights[o * inputs + j] * x[sample * inputs + j];
    y[sample * outputs + o] = fmaxf(sum, 0.f);
  }
}

// Products without tiles.
KERNEL matmul(int n, GLOBAL const float* A, GLOBAL const float* B, GLOBAL float* C) {
  int col = INDEX(x), row = INDEX(y);
  if (row < n && col < n) {
    float sum = 0.f;
    for (int k = 0; k < n; k++) sum += A[row * n + k] * B[k * n + col];
    C[row * n + col] = sum;
  }
}
KERNEL syrk(int n, int m, float alpha, float beta, GLOBAL const float* A, GLOBAL float* C) {
  int j = INDEX(x), i = INDEX(y);
  if (i < n && j < n) {
    C[i * n + j] *= beta;
    for (int k = 0; k < m; k++) C[i * n + j] += alpha * A[i * m + k] * A[j * m + k];
  }
}

// Narrow blocks, and doubles.
KERNEL heat3d(int n, GLOBAL const double* u, GLOBAL double* next) {
  int x = INDEX(x), y = INDEX(y), z = INDEX(z);
  if (x < 1 || y < 1 || z < 1 || x >= n - 1 || y >= n - 1 || z >= n - 1) return;
  int i = (z * n + y) * n + x;
  next[i] = u[i] + 0.1 * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + u[i - n * n] + u[i + n * n] - 6 * u[i]);
}
KERNEL poisson(int w, int h, GLOBAL const double* u, GLOBAL const double* f, GLOBAL double* next) {
  int x = INDEX(x), y = INDEX(y);
  if (x > 0 && x < w - 1 && y > 0 && y < h - 1)
    next[y * w + x] =
        0.25 * (u[y * w + x - 1] + u[y * w + x + 1] + u[(y - 1) * w + x] + u[(y + 1) * w + x] - f[y * w + x]);
}

// Random numbers from 64-bit states.
KERNEL monte_carlo(int n, int samples, GLOBAL int* hits) {
  int i = INDEX(x), inside = 0;
  if (i >= n) return;
  ulong state = (ulong)i * 0x9E3779B97F4A7C15UL + 1;
  for (int s = 0; s < samples; s++) {
    state = state * 6364136223846793005UL + 1442695040888963407UL;
    float x = (state >> 40) * (1.f / 16777216);
    state = state * 6364136223846793005UL + 1442695040888963407UL;
    float y = (state >> 40) * (1.f / 16777216);
    if (x * x + y * y <= 1.f) inside++;
  }
  hits[i] = inside;
}
KERNEL random_walk(int n, int steps, GLOBAL double* ends) {
  int i = INDEX(x);
  if (i >= n) return;
  ulong state = i;
  double place = 0;
  for (int s = 0; s < steps; s++) {
    ulong z = state += 0x9E3779B97F4A7C15UL;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9UL;
    z = (z ^ z >> 27) * 0x94D049BB133111EBUL;
    place += ((z ^ z >> 31) >> 11) * (1.0 / 9007199254740992.0) - 0.5;
  }
  ends[i] = place;
}

// Several steps in shared memory, over a tile whose valid part shrinks.
KERNEL pathfinder(int n, int steps, GLOBAL const int* wall, GLOBAL const int* start, GLOBAL int* costs) {
  __shared__ int before[256], after[256];
  int t = THREAD(x), first = (256 - 2 * steps) * (int)BLOCK(x) - steps, x = first + t;
  int low = max(-first, 0), high = min(n - 1 - first, 255), west = max(t - 1, low), east = min(t + 1, high);
  bool computed = false;
  if (x >= 0 && x < n) before[t] = start[x];
  __syncthreads();
  for (int s = 0; s < steps; s++) {
    computed = t > s && t < 255 - s && t >= low && t <= high;
    if (computed) after[t] = min(min(before[west], before[t]), before[east]) + wall[s * n + x];
    __syncthreads();
    if (computed) before[t] = after[t];
    __syncthreads();
  }
  if (computed) costs[x] = after[t];
}
KERNEL hotspot(int n, int steps, GLOBAL const float* power, GLOBAL const float* start, GLOBAL float* heat) {
  __shared__ float before[16][16], after[16][16], source[16][16];
  int tx = THREAD(x), ty = THREAD(y);
  int left = (16 - 2 * steps) * (int)BLOCK(x) - steps, top = (16 - 2 * steps) * (int)BLOCK(y) - steps;
  int x = left + tx, y = top + ty;
  int west = max(tx - 1, max(-left, 0)), east = min(tx + 1, min(n - 1 - left, 15));
  int north = max(ty - 1, max(-top, 0)), south = min(ty + 1, min(n - 1 - top, 15));
  bool inside = x >= 0 && x < n && y >= 0 && y < n, computed = false;
  if (inside) before[ty][tx] = start[y * n + x], source[ty][tx] = power[y * n + x];
  __syncthreads();
  for (int s = 0; s < steps; s++) {
    computed = inside && tx > s && tx < 15 - s && ty > s && ty < 15 - s;
    if (computed)
      after[ty][tx] = before[ty][tx] + 0.1f * (source[ty][tx] + before[north][tx] + before[south][tx] +
                                               before[ty][west] + before[ty][east] - 4.f * before[ty][tx]);
    __syncthreads();
    if (computed) before[ty][tx] = after[ty][tx];
    __syncthreads();
  }
  if (computed) heat[y * n + x] = after[ty][tx];
}

// Trees and networks in shared memory.
KERNEL scan(int n, GLOBAL const int* in, GLOBAL int* out) {
  __shared__ int tree[512];
  int t = THREAD(x), i = 2 * INDEX(x), step = 1;
  tree[2 * t] = i < n ? in[i] : 0;
  tree[2 * t + 1] = i + 1 < n ? in[i + 1] : 0;
  for (int active = BLOCK_SIZE(x); active > 0; active >>= 1, step *= 2) {
    __syncthreads();
    if (t < active) tree[step * (2 * t + 2) - 1] += tree[step * (2 * t + 1) - 1];
  }
  if (t == 0) tree[511] = 0;
  for (int active = 1; active < 512; active *= 2) {
    step >>= 1;
    __syncthreads();
    if (t < active) {
      int a = step * (2 * t + 1) - 1, b = step * (2 * t + 2) - 1, left = tree[a];
      tree[a] = tree[b];
      tree[b] += left;
    }
  }
  __syncthreads();
  if (i < n) out[i] = tree[2 * t];
  if (i + 1 < n) out[i + 1] = tree[2 * t + 1];
}
KERNEL bitonic(int n, GLOBAL const float* in, GLOBAL float* out) {
  __shared__ float keys[256];
  int t = THREAD(x), i = INDEX(x);
  keys[t] = i < n ? in[i] : 3e38f;
  __syncthreads();
  for (int k = 2; k <= BLOCK_SIZE(x); k *= 2)
    for (int j = k / 2; j > 0; j /= 2) {
      int other = t ^ j;
      if (other > t) {
        float a = keys[t], b = keys[other];
        if ((a > b) == ((t & k) == 0)) keys[t] = b, keys[other] = a;
      }
      __syncthreads();
    }
  if (i < n) out[i] = keys[t];
}

// Streaming.
KERNEL vector_add(int n, GLOBAL const float* a, GLOBAL const float* b, GLOBAL float* c) {
  int i = INDEX(x);
  if (i < n) c[i] = a[i] + b[i];
}
KERNEL adam(int n, float rate, GLOBAL const float* gradient, GLOBAL float* m, GLOBAL float* v, GLOBAL float* weight) {
  int i = INDEX(x);
  if (i >= n) return;
  float g = gradient[i], mean = 0.9f * m[i] + 0.1f * g, square = 0.999f * v[i] + 0.001f * g * g;
  m[i] = mean, v[i] = square;
  weight[i] -= rate * mean / (sqrtf(square) + 1e-8f);
}

// Grid-stride loops.
KERNEL dot_product(int n, GLOBAL const float* a, GLOBAL const float* b, GLOBAL float* sums) {
  __shared__ float partial[256];
  int t = THREAD(x);
  float sum = 0.f;
  for (int i = INDEX(x); i < n; i += THREADS(x)) sum += a[i] * b[i];
  partial[t] = sum;
  __syncthreads();
  for (int k = BLOCK_SIZE(x) / 2; k > 0; k /= 2) {
    if (t < k) partial[t] += partial[t + k];
    __syncthreads();
  }
  if (t == 0) sums[BLOCK(x)] = partial[0];
}
KERNEL gelu(int n, GLOBAL const float* in, GLOBAL float* out) {
  for (size_t i = INDEX(x); i < n; i += THREADS(x)) {
    float x = in[i];
    out[i] = 0.5f * x * (1.f + tanhf(0.7978846f * (x + 0.044715f * x * x * x)));
  }
}

// Images.
KERNEL convolve(int w, int h, int radius, GLOBAL const float* in, GLOBAL const float* filter, GLOBAL float* out) {
  int x = INDEX(x), y = INDEX(y);
  if (x >= w || y >= h) return;
  float sum = 0.f;
  for (int dy = -radius; dy <= radius; dy++)
    for (int dx = -radius; dx <= radius; dx++) {
      int row = min(max(y + dy, 0), h - 1), col = min(max(x + dx, 0), w - 1);
      sum += in[row * w + col] * filter[(dy + radius) * (2 * radius + 1) + dx + radius];
    }
  out[y * w + x] = sum;
}
KERNEL blur_rgb(int w, int h, GLOBAL const uchar* in, GLOBAL uchar* out) {
  int x = INDEX(x), y = INDEX(y);
  if (x >= w || y >= h) return;
  for (int c = 0; c < 3; c++) {
    int sum = 0, count = 0;
    for (int row = y - 1; row <= y + 1; row++)
      for (int col = x - 1; col <= x + 1; col++)
        if (row >= 0 && row < h && col >= 0 && col < w) sum += in[(row * w + col) * 3 + c], count++;
    out[(y * w + x) * 3 + c] = sum / count;
  }
}

// Graphs and sparse matrices, with a thread for each row.
KERNEL bfs(int n, int level, GLOBAL const int* start, GLOBAL const int* edges, GLOBAL const int* levels,
           GLOBAL int* unseen) {
  int node = INDEX(x);
  if (node < n && levels[node] == level)
    for (int e = start[node]; e < start[node + 1]; e++)
      if (levels[edges[e]] > level) unseen[edges[e]] = 0;
}
KERNEL spmv_scalar(int rows, GLOBAL const int* start, GLOBAL const int* column, GLOBAL const float* value,
                   GLOBAL const float* x, GLOBAL float* y) {
  int row = INDEX(x);
  if (row >= rows) return;
  float sum = 0.f;
  for (int j = start[row]; j < start[row + 1]; j++) sum += value[j] * x[column[j]];
  y[row] = sum;
}

// One index, which is split by division.
KERNEL embedding(int n, int length, int width, GLOBAL const int* tokens, GLOBAL const float* words,
                 GLOBAL const float* places, GLOBAL float* out) {
  int i = INDEX(x);
  if (i >= n * width) return;
  int token = i / width, c = i % width;
  out[i] = words[tokens[token] * width + c] + places[token % length * width + c];
}
KERNEL max_pool(int planes, int h, int w, GLOBAL const float* in, GLOBAL float* out) {
  int i = INDEX(x), rows = h / 2, cols = w / 2;
  if (i >= planes * rows * cols) return;
  int x = i % cols, y = i / cols % rows, plane = i / cols / rows;
  float top = -3e38f;
  for (int dy = 0; dy < 2; dy++)
    for (int dx = 0; dx < 2; dx++) top = fmaxf(top, in[(plane * h + 2 * y + dy) * w + 2 * x + dx]);
  out[i] = top;
}

// Blocks of 16 threads, each with a tile of its own, of which few work at a time.
KERNEL needleman(int penalty, GLOBAL const int* similarity, GLOBAL int* scores) {
  __shared__ int score[17][17], match[16][16];
  int t = THREAD(x), first = BLOCK(x) * 256;
  for (int row = 0; row < 16; row++) match[row][t] = similarity[first + row * 16 + t];
  score[0][t + 1] = score[t + 1][0] = -penalty * (t + 1);
  if (t == 0) score[0][0] = 0;
  __syncthreads();
  for (int diagonal = 0; diagonal < 31; diagonal++) {
    int x = t + 1, y = diagonal - t + 1;
    if (y >= 1 && y <= 16)
      score[y][x] = max(score[y - 1][x - 1] + match[y - 1][x - 1], max(score[y][x - 1], score[y - 1][x]) - penalty);
    __syncthreads();
  }
  for (int row = 0; row < 16; row++) scores[first + row * 16 + t] = score[row + 1][t + 1];
}
KERNEL lu(GLOBAL const float* in, GLOBAL float* out) {
  __shared__ float a[16][16];
  int t = THREAD(x), first = BLOCK(x) * 256;
  for (int row = 0; row < 16; row++) a[row][t] = in[first + row * 16 + t];
  __syncthreads();
  for (int i = 0; i < 15; i++) {
    if (t > i) {
      for (int j = 0; j < i; j++) a[t][i] -= a[t][j] * a[j][i];
      a[t][i] /= a[i][i];
    }
    __syncthreads();
    if (t > i)
      for (int j = 0; j <= i; j++) a[i + 1][t] -= a[i + 1][j] * a[j][t];
    __syncthreads();
  }
  for (int row = 0; row < 16; row++) out[first + row * 16 + t] = a[row][t];
}
