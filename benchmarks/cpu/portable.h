// Lets one source be both CUDA C++ and OpenCL C, so that every contender runs the same code.
#ifdef __OPENCL_VERSION__
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define KERNEL kernel void
#define GLOBAL global
#define AXIS_x 0
#define AXIS_y 1
#define AXIS_z 2
#define INDEX(axis) get_global_id(AXIS_##axis)
#define THREADS(axis) get_global_size(AXIS_##axis)
#define THREAD(axis) get_local_id(AXIS_##axis)
#define BLOCK(axis) get_group_id(AXIS_##axis)
#define BLOCK_SIZE(axis) get_local_size(AXIS_##axis)
#define __shared__ local
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE)
#define expf exp
#define fmaxf fmax
#define sqrtf sqrt
#define tanhf tanh
#else
#define KERNEL extern "C" __global__ void
#define GLOBAL
#define INDEX(axis) (blockIdx.axis * blockDim.axis + threadIdx.axis)
#define THREADS(axis) (gridDim.axis * blockDim.axis)
#define THREAD(axis) threadIdx.axis
#define BLOCK(axis) blockIdx.axis
#define BLOCK_SIZE(axis) blockDim.axis
typedef unsigned char uchar;
typedef unsigned long long ulong;
#endif
