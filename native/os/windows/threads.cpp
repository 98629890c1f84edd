#include "os/threads.h"

#include <process.h>
#include <pthread.h>

#include <bit>
#include <cerrno>
#include <new>
#include <utility>

#include "os/windows/system.h"

namespace cuore::os {
namespace {

// MinGW keeps thread-local variables on the heap, and frees them by the destructor of a pthread key. The C++
// library runs their destructors by a key that it makes later, and so on freed memory (GCC's bug 83562). Keys
// end in the order of their making, so ours is made before any such variable is used.
struct ThreadExit {
  void (*destroy)(void*);
  void* object;
  ThreadExit* earlier;
};

pthread_key_t exits_key;

[[gnu::constructor(101)]] void make_exits_key() {
  pthread_key_create(&exits_key, [](void* last) {
    for (auto* next = static_cast<ThreadExit*>(last); next; delete std::exchange(next, next->earlier))
      next->destroy(next->object);
  });
}

}  // namespace

extern "C" int __cxa_thread_atexit(void (*destroy)(void*), void* object, void*) noexcept {
  auto* const earlier = static_cast<ThreadExit*>(pthread_getspecific(exits_key));
  auto* const added = new (std::nothrow) ThreadExit{destroy, object, earlier};
  return added ? pthread_setspecific(exits_key, added) : -1;
}

// The mask is 0 for a process that spans several groups of 64.
unsigned usable_cores() {
  DWORD_PTR own = 0, all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  return own ? static_cast<unsigned>(std::popcount(own)) : GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

void name_this_thread(const char* name) {
  if (const auto describe = find_function<HRESULT(HANDLE, PCWSTR)>("kernelbase", "SetThreadDescription"))
    describe(GetCurrentThread(), widen(name).c_str());
}

int run_on_new_thread(std::size_t stack_bytes, void* (*function)(void*), void* argument) {
  std::pair call(function, argument);
  const auto start = [](void* given) {
    const auto [function, argument] = *static_cast<decltype(call)*>(given);
    return function(argument), 0u;
  };
  const OwnedHandle thread(pointer(_beginthreadex(nullptr, static_cast<unsigned>(stack_bytes), start, &call,
                                                  STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr)));
  if (!thread) return EAGAIN;
  WaitForSingleObject(thread.get(), INFINITE);
  return 0;
}

void at_fork(void (*)(), void (*)(), void (*)()) {}

}  // namespace cuore::os
