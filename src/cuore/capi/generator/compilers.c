// Preloaded in front of NVRTC and nvJitLink. A cubin holds no PTX, so this keeps the PTX of each cubin that a
// program asks for, and cuore/capi/images.py finds it again when the program loads that cubin.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "python_paths.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct compiled {
  char *cubin, *ptx;
  size_t cubin_size;
  struct compiled* next;
}* compilations;

// Every function here takes up to five integers or pointers, and returns 0 for success.
typedef int (*function)(void*, ...);

static int absent(void* handle, ...) { return 1; }

static function find(const char* soname, const char* name) {
  void* const library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
  void* const found = dlsym(library ? library : RTLD_NEXT, name);
  if (library) dlclose(library);
  return found ? (function)found : absent;
}

#define NVRTC(name) find("libnvrtc.so." CUDA_MAJOR, "nvrtc" name)
#define LINKER(name) find("libnvJitLink.so." CUDA_MAJOR, "__nvJitLink" name "_" CUDA_MAJOR "_0")

static void keep(const char* cubin, size_t cubin_size, void* source, function get_size, function get_ptx) {
  size_t ptx_size = 0;
  struct compiled* kept;
  if (get_size(source, &ptx_size) || !(kept = calloc(1, sizeof *kept + cubin_size + ptx_size + 1))) return;
  kept->cubin = memcpy(kept + 1, cubin, kept->cubin_size = cubin_size);
  get_ptx(source, kept->ptx = kept->cubin + cubin_size);
  pthread_mutex_lock(&mutex);
  kept->next = compilations, compilations = kept;
  pthread_mutex_unlock(&mutex);
}

const char* cuore_ptx_of_cubin(const char* cubin, size_t size) {
  pthread_mutex_lock(&mutex);
  const struct compiled* each = compilations;
  while (each && (size > each->cubin_size || memcmp(each->cubin, cubin, size))) each = each->next;
  pthread_mutex_unlock(&mutex);
  return each ? each->ptx : NULL;
}

int nvrtcGetCUBIN(void* program, char* cubin) {
  const int result = NVRTC("GetCUBIN")(program, cubin);
  size_t size = 0;
  if (!result && !NVRTC("GetCUBINSize")(program, &size))
    keep(cubin, size, program, NVRTC("GetPTXSize"), NVRTC("GetPTX"));
  return result;
}

// One link gives a cubin or PTX, never both. So a link of LTO-IR has a twin, with the same inputs and "-ptx".
static struct link {
  void *handle, *twin;
  struct link* next;
}* links;

static void* twin_of(void* handle, int forgets) {
  pthread_mutex_lock(&mutex);
  struct link** place = &links;
  while (*place && (*place)->handle != handle) place = &(*place)->next;
  struct link* const found = *place;
  void* const twin = found ? found->twin : NULL;
  if (found && forgets) *place = found->next, free(found);
  pthread_mutex_unlock(&mutex);
  return twin;
}

static int create(void** handle, uint32_t count, const char** options) {
  const int result = LINKER("Create")(handle, count, options);
  if (result) return result;
  const char* with_ptx[count + 1];
  int is_lto = 0;
  for (uint32_t i = 0; i < count; ++i) is_lto |= !strcmp(with_ptx[i] = options[i], "-lto");
  with_ptx[count] = "-ptx";
  struct link* const link = is_lto ? calloc(1, sizeof *link) : NULL;
  if (!link || LINKER("Create")(&link->twin, count + 1, with_ptx)) return free(link), 0;
  pthread_mutex_lock(&mutex);
  link->handle = *handle, link->next = links, links = link;
  pthread_mutex_unlock(&mutex);
  return 0;
}

// A twin that has missed an input is given up.
static void end_twin(void* handle) {
  void* twin = twin_of(handle, 1);
  if (twin) LINKER("Destroy")(&twin);
}

static int add_data(void* handle, int kind, const void* data, size_t size, const char* name) {
  void* const twin = twin_of(handle, 0);
  if (twin && LINKER("AddData")(twin, kind, data, size, name)) end_twin(handle);
  return LINKER("AddData")(handle, kind, data, size, name);
}

static int add_file(void* handle, int kind, const char* path) {
  void* const twin = twin_of(handle, 0);
  if (twin && LINKER("AddFile")(twin, kind, path)) end_twin(handle);
  return LINKER("AddFile")(handle, kind, path);
}

static int get_cubin(void* handle, void* cubin) {
  const int result = LINKER("GetLinkedCubin")(handle, cubin);
  void* const twin = twin_of(handle, 0);
  size_t size = 0;
  if (!result && twin && !LINKER("Complete")(twin) && !LINKER("GetLinkedCubinSize")(handle, &size))
    keep(cubin, size, twin, LINKER("GetLinkedPtxSize"), LINKER("GetLinkedPtx"));
  end_twin(handle);
  return result;
}

static int destroy(void** handle) {
  if (handle) end_twin(*handle);
  return LINKER("Destroy")(handle);
}

// nvJitLink.h calls each function by a name that ends in its own version.
#define EXPORT(name, ours, minor)                                                           \
  extern __typeof__(ours) ours##minor __asm__("__nvJitLink" name "_" CUDA_MAJOR "_" #minor) \
      __attribute__((alias(#ours)));
#define VERSION(minor)                       \
  EXPORT("Create", create, minor)            \
  EXPORT("AddData", add_data, minor)         \
  EXPORT("AddFile", add_file, minor)         \
  EXPORT("GetLinkedCubin", get_cubin, minor) \
  EXPORT("Destroy", destroy, minor)
VERSION(0) VERSION(1) VERSION(2) VERSION(3) VERSION(4) VERSION(5) VERSION(6) VERSION(7) VERSION(8) VERSION(9)
