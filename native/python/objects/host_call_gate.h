// Keeps a GPU's driver from waiting for a host function. Nothing here touches Python.
#pragma once

#include <mutex>
#include <shared_mutex>
#include <vector>

#include "device.h"

namespace cuore {

// A free that is not ordered on a stream waits for the whole device, and holds a lock of the driver's
// meanwhile. Were a Python host function pending, it would need the GIL, which any thread may hold as it asks
// for that lock. So such a free first awaits the host functions here, and keeps new ones out until it is
// over. Both sides can block, so neither may hold the GIL.
class HostCallGate {
 public:
  explicit HostCallGate(Device& device) : device_(device) {}

  // Runs `enqueue`, which gives `stream` work with host functions in it.
  template <class Enqueue>
  Status admit(Handle stream, Enqueue enqueue) {
    if (!device_.caps.blocks_on_host_functions) return enqueue();
    const std::shared_lock open(gate_);
    const Status status = enqueue();
    if (status == kSuccess) mark_end(stream);
    return status;
  }

  // Runs `call`, which waits for the whole device, when no host function is pending.
  template <class Call>
  void when_clear(Call call) {
    if (!device_.caps.blocks_on_host_functions) return call();
    const std::unique_lock shut(gate_);
    await_all();
    call();
  }

  // For when nothing else uses the gate. It does not wait.
  void forget_all();

 private:
  void mark_end(Handle stream);
  void await_all();

  Device& device_;
  std::shared_mutex gate_;
  std::mutex adding_;
  // Events, since a count would never fall after a fault: the driver then drops its host functions.
  std::vector<Handle> ends_;
};

}  // namespace cuore
