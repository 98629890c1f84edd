// A program prints each expectation that fails, and then "ok" if none did.
#pragma once
#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

inline int failures;

inline void expect_equal(long long got, long long wanted, const char* what, int line) {
  if (got == wanted) return;
  ++failures;
  printf("line %d: %s is %lld, not %lld\n", line, what, got, wanted);
}

#define IS(value, wanted) expect_equal((long long)(value), (long long)(wanted), #value, __LINE__)
#define OK(call) IS(call, 0)
// A runtime call's failure also becomes the last error, once.
#define FAILS(call, status) (IS(call, status), IS(cudaGetLastError(), status), OK(cudaGetLastError()))
#define LAUNCH_FAILS(status, ...) \
  __VA_ARGS__;                    \
  IS(cudaGetLastError(), status); \
  OK(cudaGetLastError())

template <class T>
T fetch(const T* address) {
  T value{};
  OK(cudaMemcpy(&value, address, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

struct Case {
  const char* name;
  void (*run)();
};

template <int N>
int run_case(const Case (&cases)[N], const char* name) {
  for (const Case& each : cases) {
    if (strcmp(each.name, name)) continue;
    each.run();
    if (!failures) puts("ok");
    return failures != 0;
  }
  return 99;
}
