#include "os/thread_state.h"

#include <pthread.h>
#include <ucontext.h>

#include "os/mapping.h"

namespace cuore::cpu::execution {

NativeStack::NativeStack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return;
  void* low;
  std::size_t size;
  if (pthread_attr_getstack(&attributes, &low, &size) == 0) {
    low_ = reinterpret_cast<std::uintptr_t>(low);
    high_ = low_ + size;
  }
  pthread_attr_destroy(&attributes);
}

std::size_t NativeStack::free_bytes() const {
  const auto here = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  return low_ < here && here < high_ ? here - low_ : 0;
}

void NativeStack::call(std::size_t bytes, void (*function)(void*) noexcept, void* argument) const {
  if (free_bytes() > bytes) return function(argument);

  // makecontext passes only ints.
  thread_local struct {
    void (*function)(void*) noexcept;
    void* argument;
  } entry;
  entry = {function, argument};
  const Mapping stack(bytes);
  ucontext_t caller, callee;
  getcontext(&callee);
  callee.uc_stack = {.ss_sp = stack.data(), .ss_flags = 0, .ss_size = stack.size()};
  callee.uc_link = &caller;
  makecontext(&callee, [] { entry.function(entry.argument); }, 0);
  swapcontext(&caller, &callee);
}

}  // namespace cuore::cpu::execution
