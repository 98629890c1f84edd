// The functions that a GPU's driver provides to kernels, and the faults that generated code detects itself.
#include <chrono>

#include "cpu/device/conditions.h"
#include "cpu/executor/launch_observer.h"
#include "cpu/services/caller.h"
#include "cpu/services/device_heap.h"
#include "cpu/services/services.h"
#include "os/files.h"

namespace cuore::cpu::execution {
namespace {

void print(const Caller& caller) {
  std::string text;
  note_printf_use(caller.device());
  const int count = format_printf(caller.reader("printf"), caller.argument(0), caller.argument(1), text);
  caller.block.host->output.write(text);
  caller.set_result(static_cast<std::uint64_t>(count));
}

// The kernel's own output, word for word what a GPU prints.
std::string assertion_message(const Caller& caller) {
  const auto text = [&](unsigned index) {
    return caller.argument(index) != 0 ? caller.reader("assert").string(caller.argument(index)) : "";
  };
  const auto triple = [](const Coordinates& at) {
    return '[' + std::to_string(at[0]) + ',' + std::to_string(at[1]) + ',' + std::to_string(at[2]) + ']';
  };
  const ThreadPlace place = caller.block.place(caller.thread, caller.site);
  const auto line = static_cast<std::uint32_t>(caller.argument(2));
  return text(1) + ':' + std::to_string(line) + ": " + text(3) + ": block: " + triple(place.block) +
         ", thread: " + triple(*place.thread) + " Assertion `" + text(0) + "` failed.";
}

void allocate_memory(const Caller& caller) {
  caller.set_result(allocate_in_kernel(caller.block, caller.argument(0)));
}

void free_memory(const Caller& caller) {
  if (!free_in_kernel(caller.block, caller.argument(0)))
    throw caller.fault(FaultKind::IllegalAddress, "bad-free");
}

void set_conditional(const Caller& caller) {
  if (!set_condition(caller.argument(0), static_cast<unsigned>(caller.argument(1))))
    throw caller.fault(FaultKind::IllegalAddress, "bad-condition");
}

Fault outside_surface(const Caller& caller) {
  Fault fault = caller.fault(FaultKind::IllegalAddress, "outside-surface");
  fault.address.reset();
  const auto at = [&](unsigned axis) {
    return std::to_string(static_cast<std::int32_t>(caller.argument(axis)));
  };
  fault.text = at(0) + ',' + at(1) + ',' + at(2);
  return fault;
}

std::uint64_t nanoseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return static_cast<std::uint64_t>(std::chrono::nanoseconds(now).count());
}

}  // namespace

std::uintptr_t allocate_in_kernel(Block& block, std::uint64_t size) {
  const std::uintptr_t address = device_malloc(block.owner->launch.device, size);
  if (address == 0) block.owner->malloc_failed.store(true, std::memory_order_relaxed);
  if (block.observer && address != 0 && size != 0) block.observer->heap_allocated({address, address + size});
  return address;
}

bool free_in_kernel(Block& block, std::uintptr_t address) {
  if (block.observer) block.observer->heap_freed(address);
  return address == 0 || device_free(block.owner->launch.device, address);
}

void call_builtin(Block& block, std::uint32_t site, std::uint32_t warp, Lanes lanes, Builtin which) {
  if (lanes == 0) return;
  const auto caller = [&](unsigned lane) { return Caller{block, site, warp * kWarpSize + lane}; };
  const auto for_each_caller = [&](auto call) {
    for_each_lane(lanes, [&](unsigned lane) { call(caller(lane)); });
  };
  const Caller first = caller(first_lane(lanes));
  switch (which) {
    case Builtin::Trap:
      throw Fault{.kind = FaultKind::Trap, .cause = "trap", .place = block.place(first.thread, site)};
    case Builtin::StackOverflow:
      throw Fault{.kind = FaultKind::StackOverflow,
                  .cause = "stack-overflow",
                  .place = block.place(first.thread, site)};
    case Builtin::BadCall:
      throw first.fault(FaultKind::IllegalAddress, "bad-call");
    case Builtin::BadTexture:
      throw first.fault(FaultKind::IllegalAddress, "bad-texture");
    case Builtin::OutsideSurface:
      throw outside_surface(first);
    case Builtin::Printf:
      return for_each_caller(print);
    case Builtin::AssertFail: {
      std::string report;
      for_each_caller([&](const Caller& each) { report += assertion_message(each) + '\n'; });
      os::write_error(report);
      throw Fault{.kind = FaultKind::Assert, .cause = "assert", .text = assertion_message(first)};
    }
    case Builtin::Malloc:
      return for_each_caller(allocate_memory);
    case Builtin::Free:
      return for_each_caller(free_memory);
    case Builtin::SetConditional:
      return for_each_caller(set_conditional);
    case Builtin::DeviceRuntime:
      return for_each_caller(call_device_runtime);
    case Builtin::Nanoseconds:
      return for_each_caller([now = nanoseconds()](const Caller& each) { each.set_result(now); });
  }
}

}  // namespace cuore::cpu::execution

void cuore::cpu::reset_services(int device) {
  execution::reset_heap(device);
  execution::reset_printf(device);
}
