"""What the checker knows of an access survives the passes that come after its annotation."""

import numpy as np

import cuore

SOURCE = """
__global__ void multiply(float* out, int n, int d) {
    extern __shared__ float rows[];
    float* columns = rows + 32 * n;
    for (int i = threadIdx.x; i < 32 * n + n * d; i += 32) rows[i] = 1;
    __syncthreads();
    for (int x = 0; x < d; x++) {
        float sum = 0;
        for (int y = 0; y < n; y++) sum += rows[n * threadIdx.x + y] * columns[y * d + x];
        out[threadIdx.x * d + x] = sum;
    }
}
"""


def test_a_loops_copy_may_come_between_an_access_and_its_annotation():
    out = np.zeros((32, 3), "f4")
    with cuore.check():
        cuore.compile(SOURCE).multiply[1, 32, None, 4 * 35 * 7](out, 7, 3)
    assert (out == 7).all()
