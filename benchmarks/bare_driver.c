/* The driver's own cost: each function makes `count` calls and returns the first failing status.
   launch_overhead.py builds it, and loads it after libcuda, so it needs no toolkit. */
#include <stddef.h>

typedef void* Handle;
typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  Handle stream;
  void* attributes;
  unsigned attribute_count;
} Config;

int cuKernelGetFunction(Handle*, Handle);
int cuLaunchKernelEx(const Config*, Handle, void**, void**);
int cuMemAllocAsync(Handle*, size_t, Handle);
int cuMemFreeAsync(Handle, Handle);
int cuEventCreate(Handle*, unsigned);
int cuEventRecord(Handle, Handle);
int cuStreamCreate(Handle*, unsigned);
int cuStreamSynchronize(Handle);
int cuStreamBeginCapture_v2(Handle, int);
int cuStreamEndCapture(Handle, Handle*);
int cuGraphInstantiateWithFlags(Handle*, Handle, unsigned long long);
int cuGraphLaunch(Handle, Handle);

#define CHECK(call)            \
  do {                         \
    int status = (call);       \
    if (status) return status; \
  } while (0)

static Handle stream, function, event, graph, memory;

/* cuLaunchKernelEx is the quicker of the driver's two launches. */
int launch(int count) {
  const Config config = {{1, 1, 1}, {32, 1, 1}, 0, stream, NULL, 0};
  float scale = 2;
  int n = 256;
  void* parameters[] = {&memory, &memory, &memory, &scale, &n};
  while (count--) CHECK(cuLaunchKernelEx(&config, function, parameters, NULL));
  return 0;
}

int launch_and_sync(int count) {
  while (count--) {
    CHECK(launch(1));
    CHECK(cuStreamSynchronize(stream));
  }
  return 0;
}

int allocate_and_free(int count) {
  Handle block;
  while (count--) {
    CHECK(cuMemAllocAsync(&block, 1 << 20, stream));
    CHECK(cuMemFreeAsync(block, stream));
  }
  return 0;
}

int record(int count) {
  while (count--) CHECK(cuEventRecord(event, stream));
  return 0;
}

int replay(int count) {
  while (count--) CHECK(cuGraphLaunch(graph, stream));
  return cuStreamSynchronize(stream);
}

int prepare(Handle kernel, int graph_kernels) {
  const int nonblocking = 1, untimed = 2, relaxed = 2;
  Handle captured;
  CHECK(cuStreamCreate(&stream, nonblocking));
  CHECK(cuKernelGetFunction(&function, kernel));
  CHECK(cuEventCreate(&event, untimed));
  CHECK(cuMemAllocAsync(&memory, 1024, stream));
  CHECK(cuStreamBeginCapture_v2(stream, relaxed));
  CHECK(launch(graph_kernels));
  CHECK(cuStreamEndCapture(stream, &captured));
  return cuGraphInstantiateWithFlags(&graph, captured, 0);
}
