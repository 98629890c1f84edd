#include "python/objects/host_call_gate.h"

#include <utility>

namespace cuore {
namespace {

constexpr std::size_t kEndsBetweenSweeps = 64;

}  // namespace

void HostCallGate::mark_end(Handle stream) {
  Handle end = 0;
  // What a stream captures does not run until its graph is launched.
  if (device_.is_capturing(stream) || device_.create_event(end, kUntimedEvent) != kSuccess) return;
  if (device_.record_event(end, stream) != kSuccess) return device_.destroy_event(end);
  const std::lock_guard lock(adding_);
  ends_.push_back(end);
  if (ends_.size() % kEndsBetweenSweeps != 0) return;
  std::erase_if(ends_, [&](Handle event) {
    const bool has_passed = device_.query_event(event) != kNotReady;
    if (has_passed) device_.destroy_event(event);
    return has_passed;
  });
}

// A failure is sticky, so the next synchronisation reports it.
void HostCallGate::await_all() {
  for (const Handle end : ends_) device_.sleep_until_event(end);
  forget_all();
}

void HostCallGate::forget_all() {
  for (const Handle end : std::exchange(ends_, {})) device_.destroy_event(end);
}

}  // namespace cuore
