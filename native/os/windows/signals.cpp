// A vectored handler sees a fault before any stack is walked. To end a guarded call, it or an interrupting
// thread edits the thread's registers, so that it goes on in a function that makes the long jump.
#include "os/signals.h"

#include <array>
#include <mutex>
#include <thread>
#include <vector>

#include "os/windows/system.h"

extern "C" IMAGE_DOS_HEADER __ImageBase;

namespace cuore::cpu::execution {
namespace {

// A slot rather than thread_local, whose first use on a thread allocates: not for a handler.
DWORD guard_slot;

std::optional<Abort> abort_for(const EXCEPTION_RECORD& record) {
  switch (record.ExceptionCode) {
    case EXCEPTION_ACCESS_VIOLATION:
    case EXCEPTION_IN_PAGE_ERROR:
    case EXCEPTION_GUARD_PAGE: {
      const std::uintptr_t address = record.ExceptionInformation[1];
      // All ones stand for an address outside the address space altogether.
      return Abort{Abort::Cause::BadAddress, address == UINTPTR_MAX ? std::nullopt : std::optional(address)};
    }
    case EXCEPTION_STACK_OVERFLOW:
    case EXCEPTION_DATATYPE_MISALIGNMENT:
      return Abort{Abort::Cause::BadAddress, std::nullopt};
    case EXCEPTION_INT_DIVIDE_BY_ZERO:
    case EXCEPTION_INT_OVERFLOW:
      return Abort{Abort::Cause::Arithmetic, std::nullopt};
    case EXCEPTION_ILLEGAL_INSTRUCTION:
    case EXCEPTION_PRIV_INSTRUCTION:
      return Abort{Abort::Cause::BadInstruction, std::nullopt};
    default:
      return std::nullopt;
  }
}

// Not within the system, which may hold a lock while it delivers an exception, and would lose the edit.
bool can_redirect(const CONTEXT& context) {
  if (context.ContextFlags & CONTEXT_EXCEPTION_REPORTING &&
      context.ContextFlags & (CONTEXT_EXCEPTION_ACTIVE | CONTEXT_SERVICE_ACTIVE))
    return false;
  const MEMORY_BASIC_INFORMATION code = os::region_at(context.Rip);
  return code.State == MEM_COMMIT && (code.Type != MEM_IMAGE || code.AllocationBase == &__ImageBase);
}

}  // namespace

// Every thread's guard, and the ways into them.
struct FaultGuards {
  std::mutex mutex;
  std::vector<FaultGuard*> all;
  // The newest first. The other stays a while, since a fault that is being delivered may have passed the
  // front.
  std::array<void*, 2> handlers{};

  static FaultGuard* current() { return static_cast<FaultGuard*>(TlsGetValue(guard_slot)); }

  // Never destroyed: threads may outlive static destructors.
  static FaultGuards& instance() {
    static FaultGuards* const guards = [] {
      if ((guard_slot = TlsAlloc()) == TLS_OUT_OF_INDEXES) throw std::bad_alloc();
      return new FaultGuards;
    }();
    return *guards;
  }

  [[noreturn]] static void land(FaultGuard::JumpBuffer* buffer) { longjmp(buffer->jump, 1); }

  // The frames below the guarded call are given up, so `land` takes their place, and has room even after an
  // overflow.
  static void redirect(CONTEXT& context, FaultGuard::JumpBuffer* buffer) {
    constexpr DWORD64 kClearance = 256, kReturnAddress = 8;
    context.Rsp =
        reinterpret_cast<const _JUMP_BUFFER*>(buffer->jump)->Rsp / 16 * 16 - kClearance - kReturnAddress;
    context.Rcx = reinterpret_cast<DWORD64>(buffer);
    context.Rip = reinterpret_cast<DWORD64>(&land);
  }

  static LONG CALLBACK intercept(EXCEPTION_POINTERS* exception) {
    const std::optional<Abort> abort = abort_for(*exception->ExceptionRecord);
    if (!abort) return EXCEPTION_CONTINUE_SEARCH;
    const DWORD error = GetLastError();
    FaultGuard* const guard = current();
    SetLastError(error);
    FaultGuard::JumpBuffer* const buffer = guard ? guard->leave_kernel() : nullptr;
    if (!buffer) return EXCEPTION_CONTINUE_SEARCH;
    guard->abort_ = *abort;
    redirect(*exception->ContextRecord, buffer);
    return EXCEPTION_CONTINUE_EXECUTION;
  }

  // Returns false if the thread must stop, and cannot where it is. Nothing here may take a lock, which the
  // suspended thread might hold.
  static bool try_to_stop(FaultGuard& guard) {
    const HANDLE thread = guard.thread_.handle;
    if (!guard.watching_.load() || SuspendThread(thread) == static_cast<DWORD>(-1)) return true;
    CONTEXT context{};
    context.ContextFlags = CONTEXT_CONTROL | CONTEXT_INTEGER | CONTEXT_EXCEPTION_REQUEST;
    const bool is_suspended = GetThreadContext(thread, &context);  // Only this waits until it has stopped.
    FaultGuard::JumpBuffer* const buffer = is_suspended ? guard.jump_buffer_.load() : nullptr;
    bool is_done = !(buffer && buffer->stoppable && guard.must_stop());
    if (!is_done && can_redirect(context)) {
      redirect(context, buffer);
      context.ContextFlags = CONTEXT_CONTROL | CONTEXT_INTEGER;
      if ((is_done = SetThreadContext(thread, &context))) {
        guard.leave_kernel();
        guard.abort_ = {Abort::Cause::Stopped, std::nullopt};
      }
    }
    ResumeThread(thread);
    return is_done;
  }
};

// Python's faulthandler reports every fault that it sees, so ours must stay in front of it. Windows does not
// say which is first, and moving costs system calls, so this moves at most once in a tick of its clock.
void claim_fault_signals() {
  static std::atomic<ULONGLONG> claimed_at = 0;
  const ULONGLONG now = GetTickCount64();
  if (claimed_at.load(std::memory_order_acquire) == now) return;
  FaultGuards& guards = FaultGuards::instance();
  const std::lock_guard lock(guards.mutex);
  void* const handler = AddVectoredExceptionHandler(TRUE, FaultGuards::intercept);
  if (!handler) throw std::bad_alloc();
  if (guards.handlers[1]) RemoveVectoredExceptionHandler(guards.handlers[1]);
  guards.handlers = {handler, guards.handlers[0]};
  claimed_at.store(now, std::memory_order_release);
}

void interrupt_kernels() {
  FaultGuards& guards = FaultGuards::instance();
  const std::lock_guard lock(guards.mutex);
  for (FaultGuard* const guard : guards.all)
    while (guard != FaultGuards::current() && !FaultGuards::try_to_stop(*guard)) std::this_thread::yield();
}

// Windows runs the handler of Ctrl-C on a thread of its own.
SignalsBlocked::SignalsBlocked() = default;
SignalsBlocked::~SignalsBlocked() = default;

FaultGuard::FaultGuard() {
  FaultGuards& guards = FaultGuards::instance();
  os::OwnedHandle thread(OpenThread(THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT | THREAD_SET_CONTEXT, FALSE,
                                    GetCurrentThreadId()));
  if (!thread) throw std::bad_alloc();
  const std::lock_guard lock(guards.mutex);
  guards.all.push_back(this);
  thread_.handle = thread.release();
  TlsSetValue(guard_slot, this);
}

FaultGuard::~FaultGuard() {
  TlsSetValue(guard_slot, nullptr);
  const std::lock_guard lock(FaultGuards::instance().mutex);
  std::erase(FaultGuards::instance().all, this);
  CloseHandle(thread_.handle);
}

void FaultGuard::jump(Abort abort) {
  JumpBuffer* const buffer = leave_kernel();
  abort_ = abort;
  FaultGuards::land(buffer);
}

}  // namespace cuore::cpu::execution
