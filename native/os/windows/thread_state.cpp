#include "os/thread_state.h"

#include <new>

#include "os/windows/system.h"

namespace cuore::cpu::execution {

NativeStack::NativeStack() {
  constexpr std::size_t kGuardBytes = 64 << 10;  // The last pages are kept for reporting an overflow.
  ULONG_PTR low, high;
  GetCurrentThreadStackLimits(&low, &high);
  low_ = low + kGuardBytes;
  high_ = high;
}

std::size_t NativeStack::free_bytes() const {
  const auto here = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  return low_ < here && here < high_ ? here - low_ : 0;
}

// A fiber, since Windows delivers no exception on a stack that it does not know.
void NativeStack::call(std::size_t bytes, void (*function)(void*) noexcept, void* argument) const {
  if (free_bytes() > bytes) return function(argument);

  struct Call {
    void (*function)(void*) noexcept;
    void *argument, *caller;
  } call{function, argument, ConvertThreadToFiber(nullptr)};
  const bool was_thread = call.caller != nullptr;
  if (!was_thread && !IsThreadAFiber()) throw std::bad_alloc();
  // GetCurrentFiber, which GCC 12 takes for an access through a null pointer.
  if (!was_thread) asm("movq %%gs:0x20, %0" : "=r"(call.caller));
  const auto start = [](void* given) {
    const Call& call = *static_cast<Call*>(given);
    call.function(call.argument);
    SwitchToFiber(call.caller);
  };
  void* const callee = CreateFiberEx(0, bytes + (64 << 10), FIBER_FLAG_FLOAT_SWITCH, start, &call);
  if (callee) {
    SwitchToFiber(callee);
    DeleteFiber(callee);
  }
  if (was_thread) ConvertFiberToThread();
  if (!callee) throw std::bad_alloc();
}

}  // namespace cuore::cpu::execution
