// The functions that a GPU's driver provides to kernels, and the faults that generated code detects itself.
#include <chrono>
#include <cstdio>

#include "cpu/conditions.h"
#include "check/objects.h"
#include "cpu/device_heap.h"
#include "cpu/device_printf.h"
#include "cpu/faults.h"
#include "cpu/services.h"

namespace cuore::cpu::execution {
namespace {

// One lane's side of a call.
struct Caller {
  Block& block;
  Culprit culprit;

  std::uint64_t& argument(unsigned index) const {
    return reinterpret_cast<std::uint64_t*>(block.data)[index * kWarpSize + culprit.thread % kWarpSize];
  }
  void set_result(std::uint64_t value) const { argument(0) = value; }
  KernelReader reader(const char* function) const { return {block.host->shield, culprit, function}; }
};

void print(const Caller& caller) {
  std::string text;
  const int count = format_printf(caller.reader("printf"), caller.argument(0), caller.argument(1), text);
  caller.block.host->output.write(text);
  caller.set_result(static_cast<std::uint64_t>(count));
}

// Word for word what a GPU prints.
std::string assertion_message(const Caller& caller) {
  const auto text = [&](unsigned index) {
    return caller.argument(index) != 0 ? caller.reader("assert").string(caller.argument(index)) : "";
  };
  const auto line = static_cast<std::uint32_t>(caller.argument(2));
  return text(1) + ':' + std::to_string(line) + ": " + text(3) + ": block: " + block_name(caller.block) +
         ", thread: " + thread_name(caller.culprit.kernel, caller.culprit.thread) + " Assertion `" + text(0) +
         "` failed.";
}

void allocate_memory(const Caller& caller) {
  const std::uint64_t size = caller.argument(0), address = device_malloc(size);
  if (caller.block.checker && address != 0 && size != 0) check::note_allocation({address, address + size});
  caller.set_result(address);
}

void free_memory(const Caller& caller) {
  const std::uint64_t address = caller.argument(0);
  if (caller.block.checker) check::note_kernel_free(address);
  if (address == 0 || device_free(address)) return;
  throw caller.culprit.fault(
      FaultKind::IllegalAddress,
      "free of " + hex(address) + ", which did not come from malloc or is already freed");
}

void set_conditional(const Caller& caller) {
  if (set_condition(caller.argument(0), static_cast<unsigned>(caller.argument(1)))) return;
  throw caller.culprit.fault(
      FaultKind::IllegalAddress,
      "cudaGraphSetConditional of " + hex(caller.argument(0)) + ", which is no graph's condition");
}

std::uint64_t nanoseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return static_cast<std::uint64_t>(std::chrono::nanoseconds(now).count());
}

}  // namespace

void call_builtin(Block& block, std::uint32_t site, std::uint32_t warp, Lanes lanes, Builtin which) {
  if (lanes == 0) return;
  const KernelImage& kernel = block.owner->kernel;
  const auto caller = [&](unsigned lane) {
    return Caller{block, {kernel, block, site, warp * kWarpSize + lane}};
  };
  const auto for_each_caller = [&](auto call) {
    for_each_lane(lanes, [&](unsigned lane) { call(caller(lane)); });
  };
  const Caller first = caller(first_lane(lanes));
  switch (which) {
    case Builtin::Trap:
      throw first.culprit.fault(FaultKind::Trap, "trap");
    case Builtin::StackOverflow:
      throw first.culprit.fault(FaultKind::StackOverflow, "stack overflow: calls are nested too deeply");
    case Builtin::BadCall:
      throw first.culprit.fault(FaultKind::IllegalAddress, "illegal address: " + hex(first.argument(0)) +
                                                               " is no target of this call or branch");
    case Builtin::Printf:
      return for_each_caller(print);
    case Builtin::AssertFail: {
      std::string report;
      for_each_caller([&](const Caller& each) { report += assertion_message(each) + '\n'; });
      std::fwrite(report.data(), 1, report.size(), stderr);
      throw kernel_fault(kernel, FaultKind::Assert, assertion_message(first));
    }
    case Builtin::Malloc:
      return for_each_caller(allocate_memory);
    case Builtin::Free:
      return for_each_caller(free_memory);
    case Builtin::SetConditional:
      return for_each_caller(set_conditional);
    case Builtin::Nanoseconds:
      return for_each_caller([now = nanoseconds()](const Caller& each) { each.set_result(now); });
  }
}

}  // namespace cuore::cpu::execution
