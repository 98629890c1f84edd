// The kernels of `cuore demo`. A picture is three planes (red, green, blue) of bytes, row by row.
// TILE_WIDTH, TILE_HEIGHT and RADIUS are defined by the caller; a block is one tile.

// Draws the part of the Mandelbrot set that is `span` wide around (center_re, center_im).
__global__ void mandelbrot(unsigned char* picture, int width, int height,
                           float center_re, float center_im, float span, int max_steps) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;

    float c_re = center_re + (x - 0.5f * width) * span / width;
    float c_im = center_im - (y - 0.5f * height) * span / width;
    float re = 0, im = 0;
    int step = 0;
    for (; step < max_steps && re * re + im * im < 256.0f; ++step) {
        float next_re = re * re - im * im + c_re;
        im = 2 * re * im + c_im;
        re = next_re;
    }

    // How far the point overshot makes the step count continuous, so that the colours show no bands.
    bool escaped = step < max_steps;
    float phase = escaped ? 0.9f * sqrtf(step + 4 - log2f(log2f(re * re + im * im))) : 0;
    for (int plane = 0; plane < 3; ++plane) {
        float shade = escaped ? 0.5f + 0.5f * __cosf(phase + 0.6f * plane - 0.4f) : 0;
        picture[((size_t)plane * height + y) * width + x] = (unsigned char)(255 * shade);
    }
}

// Smooths a plane but keeps its edges: each pixel becomes the mean of its neighbours, weighted by how near
// they are in place and in value (a bilateral filter with triangular weights).
__global__ void bilateral(const unsigned char* picture, unsigned char* result, int width, int height,
                          float tolerance) {
    constexpr int rows = TILE_HEIGHT + 2 * RADIUS, columns = TILE_WIDTH + 2 * RADIUS;
    __shared__ float tile[rows][columns];

    // The block reads its tile and a border into shared memory once, repeating the picture's edge.
    size_t plane = (size_t)blockIdx.z * height * width;
    int left = blockIdx.x * TILE_WIDTH, top = blockIdx.y * TILE_HEIGHT;
    for (int row = threadIdx.y; row < rows; row += TILE_HEIGHT) {
        for (int column = threadIdx.x; column < columns; column += TILE_WIDTH) {
            int x = min(max(left + column - RADIUS, 0), width - 1);
            int y = min(max(top + row - RADIUS, 0), height - 1);
            tile[row][column] = picture[plane + (size_t)y * width + x];
        }
    }
    __syncthreads();

    int x = left + threadIdx.x, y = top + threadIdx.y;
    if (x >= width || y >= height) return;
    float center = tile[threadIdx.y + RADIUS][threadIdx.x + RADIUS];
    float sum = 0, total = 0;
    for (int dy = 0; dy <= 2 * RADIUS; ++dy) {
        for (int dx = 0; dx <= 2 * RADIUS; ++dx) {
            float value = tile[threadIdx.y + dy][threadIdx.x + dx];
            float nearness = (RADIUS + 1 - abs(dy - RADIUS)) * (RADIUS + 1 - abs(dx - RADIUS));
            float weight = nearness * fmaxf(tolerance - fabsf(value - center), 0);
            sum += weight * value;
            total += weight;
        }
    }
    result[plane + (size_t)y * width + x] = __float2int_rn(sum / total);
}
