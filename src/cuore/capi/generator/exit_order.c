// Preloaded. A program's static destructor may launch a kernel that is not compiled yet. LLVM is loaded after
// that object was made, so its own destructors would have run by then. In a C program they never run.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

// core.c sets it when it starts Python.
int cuore_keeps_llvm;

static int is_llvm(void* library) {
  static __thread void* last;
  static __thread int answer;
  Dl_info place;
  if (library != last)
    last = library, answer = dladdr(library, &place) && strstr(place.dli_fname, "/libllvmlite.so");
  return answer;
}

int __cxa_atexit(void (*destroy)(void*), void* object, void* library) {
  static int (*_Atomic next)(void (*)(void*), void*, void*);
  if (cuore_keeps_llvm && is_llvm(library)) return 0;
  if (!next) next = dlsym(RTLD_NEXT, "__cxa_atexit");
  return next(destroy, object, library);
}
