// Linked with features.cu, by -rdc=true.
__device__ int factor = 3;
__device__ int scaled(int value) { return factor * value; }
