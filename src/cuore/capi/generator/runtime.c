// The runtime's calls that need no device. The generated entry points follow this text.
#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "forward.h"

// As in cuore/capi/registry.py.
enum { MODULE, KERNEL, VARIABLE, MANAGED_VARIABLE, END_OF_MODULE };

static const struct status statuses[];

cudaError_t cudaPeekAtLastError(void) { return *cuore_last_error(); }

cudaError_t cudaGetLastError(void) {
  const cudaError_t error = *cuore_last_error();
  *cuore_last_error() = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(cudaError_t error) {
  const struct status* const status = find_status(statuses, error);
  return status->name ? status->name : status->text;
}

const char* cudaGetErrorString(cudaError_t error) { return find_status(statuses, error)->text; }

cudaError_t cudaRuntimeGetVersion(int* version) {
  return version ? (*version = CUDART_VERSION, cudaSuccess) : (*cuore_last_error() = cudaErrorInvalidValue);
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

struct cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, enum cudaChannelFormatKind f) {
  return (struct cudaChannelFormatDesc){x, y, z, w, f};
}

// The calls that nvcc writes, as crt/host_runtime.h and crt/device_functions.h declare them.

void** __cudaRegisterFatBinary(void* wrapper) {
  void** const module = malloc(sizeof *module);
  *module = wrapper;
  cuore_register(MODULE, module, wrapper, NULL, 0);
  return module;
}

void __cudaRegisterFatBinaryEnd(void** module) {}
void __cudaUnregisterFatBinary(void** module) { cuore_register(END_OF_MODULE, module, NULL, NULL, 0); }

void __cudaRegisterFunction(void** module, const char* stub, char* function, const char* name) {
  cuore_register(KERNEL, module, stub, name, 0);
}

void __cudaRegisterVar(void** module, char* shadow, char* variable, const char* name, int ext, size_t size) {
  cuore_register(VARIABLE, module, shadow, name, size);
}

void __cudaRegisterManagedVar(void** module, void** pointer, char* variable, const char* name, int ext,
                              size_t size) {
  cuore_register(MANAGED_VARIABLE, module, pointer, name, size);
}

char __cudaInitModule(void** module) {
  static struct entry entry = {"__cudaInitModule", 0, 1, RUNTIME};
  return !cuore_forward(&entry, (word[]){(word)module});
}

// A kernel's handle is the address of its stub on the host.
cudaError_t __cudaGetKernel(const void** kernel, const void* stub) { return *kernel = stub, cudaSuccess; }

// A stack, since the arguments of a <<<>>> may launch kernels themselves.
enum { MOST_NESTED = 32 };
static __thread struct configuration {
  dim3 grid, block;
  size_t shared_bytes;
  void* stream;
} configurations[MOST_NESTED];
static __thread int depth;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
  if (depth == MOST_NESTED) return *cuore_last_error() = cudaErrorMemoryAllocation;
  configurations[depth++] = (struct configuration){grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void** stream) {
  if (depth == 0) return *cuore_last_error() = cudaErrorMissingConfiguration;
  const struct configuration* const top = &configurations[--depth];
  *grid = top->grid, *block = top->block, *shared_bytes = top->shared_bytes, *stream = top->stream;
  return cudaSuccess;
}
