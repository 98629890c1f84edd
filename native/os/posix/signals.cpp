#include "os/signals.h"

#include <ucontext.h>

#include <array>
#include <cerrno>
#include <mutex>
#include <utility>
#include <vector>

namespace cuore::cpu::execution {
namespace {

#ifdef __SANITIZE_THREAD__
// ThreadSanitizer holds other signals back until the thread calls it, which generated code never does.
constexpr int kInterrupt = SIGSYS;
#else
// Ignored by default, passed on by debuggers, and harmless to whoever else handles it.
constexpr int kInterrupt = SIGURG;
#endif
constexpr std::array kSignals{SIGSEGV, SIGBUS, SIGFPE, SIGILL, kInterrupt};
constexpr std::size_t kSignalStackBytes = 128 << 10;

// A library that installs its handler over ours remembers ours, to call it or to put it back. If we went in
// front again with the same function, the chain would be a circle. So each time uses another entry point, a
// *layer*, with its own predecessor, and the chain stays right whichever layer someone restores.
constexpr std::size_t kLayers = 8;

struct Layer {
  struct sigaction previous;
  // The call of `previous` in progress, to notice a chain that leads back here all the same.
  std::atomic<pthread_t> thread;
  std::atomic<std::uintptr_t> frame;
  std::atomic<siginfo_t*> info;
};

struct Chain {
  std::array<Layer, kLayers> layers;
  std::size_t depth;
};

std::array<Chain, kSignals.size()> chains;
// A key rather than thread_local, whose first use on a thread may allocate: not for a signal handler.
pthread_key_t guard_key;

Chain& chain_of(int signal) {
  std::size_t index = 0;
  while (kSignals[index] != signal) ++index;
  return chains[index];
}

bool is_function(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

bool from_processor(const siginfo_t* info) { return info->si_code > 0; }

void pass_on(Layer& layer, int signal, siginfo_t* info, void* context) {
  const struct sigaction previous = layer.previous;
  const auto frame = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  const bool circular = frame < layer.frame && pthread_equal(layer.thread, pthread_self()) &&
                        (info == layer.info || !from_processor(info));
  if (is_function(previous) && !circular) {
    if (previous.sa_flags & SA_RESETHAND) layer.previous.sa_handler = SIG_DFL;
    layer.thread = pthread_self();
    layer.info = info;
    layer.frame = frame;
    if (previous.sa_flags & SA_SIGINFO)
      previous.sa_sigaction(signal, info, context);
    else
      previous.sa_handler(signal);
    layer.frame = 0;
    return;
  }
  if (signal == kInterrupt || (previous.sa_handler == SIG_IGN && !from_processor(info))) return;
  ::signal(signal, SIG_DFL);
  // A faulting instruction runs again on return, so the core dump shows the real place.
  if (!from_processor(info)) raise(signal);
}

Abort abort_for(int signal, const siginfo_t* info) {
  if (signal == SIGFPE) return {Abort::Cause::Arithmetic, std::nullopt};
  if (signal == SIGILL) return {Abort::Cause::BadInstruction, std::nullopt};
  // x86 reports no address if it lies outside the address space altogether.
  if (info->si_code == SI_KERNEL) return {Abort::Cause::BadAddress, std::nullopt};
  return {Abort::Cause::BadAddress, reinterpret_cast<std::uintptr_t>(info->si_addr)};
}

}  // namespace

// Every thread's guard, and the handlers' way into them.
struct FaultGuards {
  std::mutex mutex;  // also guards changes to `chains`
  std::vector<FaultGuard*> all;

  static FaultGuard* current() { return static_cast<FaultGuard*>(pthread_getspecific(guard_key)); }

  // Never destroyed: threads may outlive static destructors.
  static FaultGuards& instance() {
    static FaultGuards* const guards = [] {
      if (pthread_key_create(&guard_key, nullptr) != 0) throw std::bad_alloc();
      pthread_atfork([] { instance().mutex.lock(); }, [] { instance().mutex.unlock(); },
                     [] {
                       std::erase_if(instance().all, [](FaultGuard* guard) { return guard != current(); });
                       instance().mutex.unlock();
                     });
      return new FaultGuards;
    }();
    return *guards;
  }

  // Does not return if the signal ends a guarded call.
  static void intercept(int signal, const siginfo_t* info, const void* context) {
    FaultGuard* const guard = current();
    const FaultGuard::JumpBuffer* const buffer =
        guard ? guard->jump_buffer_.load(std::memory_order_relaxed) : nullptr;
    if (!buffer) return;
    if (signal == kInterrupt ? !(buffer->stoppable && guard->must_stop()) : !from_processor(info)) return;
    // We may have been called by another handler, which blocks signals while it runs.
    pthread_sigmask(SIG_SETMASK, &static_cast<const ucontext_t*>(context)->uc_sigmask, nullptr);
    guard->jump(signal == kInterrupt ? Abort{Abort::Cause::Stopped, std::nullopt} : abort_for(signal, info));
  }

  void interrupt() const {
    for (const FaultGuard* guard : all)
      if (guard != current() && guard->watching_.load()) pthread_kill(guard->thread_.id, kInterrupt);
  }
};

namespace {

template <std::size_t layer>
void handle(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  FaultGuards::intercept(signal, info, context);
  pass_on(chain_of(signal).layers[layer], signal, info, context);
  errno = saved_errno;
}

constexpr auto kHandlers = []<std::size_t... layer>(std::index_sequence<layer...>) {
  return std::array{&handle<layer>...};
}(std::make_index_sequence<kLayers>());

// The layer that is installed, or kLayers if `current` is not ours.
std::size_t installed_layer(int signal, struct sigaction& current) {
  sigaction(signal, nullptr, &current);
  std::size_t layer = 0;
  while (layer < kLayers && current.sa_sigaction != kHandlers[layer]) ++layer;
  return layer;
}

// Whoever saved our handler with signal() puts it back without the flags that it needs.
bool is_claimed(int signal) {
  struct sigaction current;
  return installed_layer(signal, current) < kLayers && (current.sa_flags & SA_SIGINFO);
}

void claim(int signal) {
  Chain& chain = chain_of(signal);
  struct sigaction current;
  std::size_t layer = installed_layer(signal, current);
  if (layer == kLayers) {
    // Nothing lies behind a default action, and a handler that has come back takes its old place.
    if (!is_function(current)) chain.depth = 0;
    layer = 0;
    while (layer < chain.depth && layer + 1 < kLayers &&
           chain.layers[layer].previous.sa_handler != current.sa_handler)
      ++layer;
    chain.layers[layer].previous = current;
  }
  chain.depth = layer + 1;
  struct sigaction ours{};
  ours.sa_sigaction = kHandlers[layer];
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART;
  sigemptyset(&ours.sa_mask);
  sigaction(signal, &ours, nullptr);
}

}  // namespace

void claim_fault_signals() {
  // Crash handlers take SIGSEGV along with whatever else, so one system call nearly always tells.
  constexpr unsigned kLaunchesPerFullCheck = 256;
  thread_local unsigned launches = 0;
  if (launches++ % kLaunchesPerFullCheck != 0 && is_claimed(SIGSEGV)) return;
  const std::lock_guard lock(FaultGuards::instance().mutex);
  for (const int signal : kSignals)
    if (signal != kInterrupt && !is_claimed(signal)) claim(signal);
}

void interrupt_kernels() {
  FaultGuards& guards = FaultGuards::instance();
  const std::lock_guard lock(guards.mutex);
  if (!is_claimed(kInterrupt)) claim(kInterrupt);
  guards.interrupt();
}

SignalsBlocked::SignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

FaultGuard::FaultGuard() {
  FaultGuards& guards = FaultGuards::instance();
  stack_t stack;
  sigaltstack(nullptr, &stack);
  const bool needs_stack = stack.ss_flags & SS_DISABLE;
  if (needs_stack) thread_.signal_stack = Mapping(kSignalStackBytes);
  {
    const std::lock_guard lock(guards.mutex);
    guards.all.push_back(this);
  }
  pthread_setspecific(guard_key, this);
  if (needs_stack) {
    stack = {.ss_sp = thread_.signal_stack.data(), .ss_flags = 0, .ss_size = thread_.signal_stack.size()};
    sigaltstack(&stack, nullptr);
  }
  sigset_t ours;
  sigemptyset(&ours);
  for (const int signal : kSignals) sigaddset(&ours, signal);
  pthread_sigmask(SIG_UNBLOCK, &ours, nullptr);
}

FaultGuard::~FaultGuard() {
  stack_t stack;
  sigaltstack(nullptr, &stack);
  if (thread_.signal_stack.data() && stack.ss_sp == thread_.signal_stack.data()) {
    stack.ss_flags = SS_DISABLE;
    sigaltstack(&stack, nullptr);
  }
  pthread_setspecific(guard_key, nullptr);
  const std::lock_guard lock(FaultGuards::instance().mutex);
  std::erase(FaultGuards::instance().all, this);
}

void FaultGuard::jump(Abort abort) {
  JumpBuffer* const buffer = leave_kernel();
  abort_ = abort;
  siglongjmp(buffer->jump, 1);
}

}  // namespace cuore::cpu::execution
