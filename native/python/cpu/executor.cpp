#include "cpu/executor/executor.h"

#include "cpu/sampling/samplers.h"
#include "observer.h"
#include "python/cpu/bindings.h"
#include "python/cpu/kernel_output.h"
#include "python/cpu/record.h"
#include "python/launch/launch.h"

namespace nb = nanobind;

namespace cuore {
namespace {

nb::dict to_record(const cpu::ThreadPlace& place) {
  RecordBuilder record;
  record("block", place.block)("thread", nb::none())("instruction", place.instruction);
  if (place.thread) record("thread", *place.thread);
  return record.fields;
}

nb::dict to_record(const cpu::Waiter& waiter) {
  RecordBuilder record;
  record("place", to_record(waiter.place))("threads", waiter.threads)("awaited", waiter.awaited);
  return record("value", waiter.value)("barrier", waiter.barrier).fields;
}

}  // namespace

Ref fault_record(const cpu::Fault* fault) {
  if (!fault) return Ref::none();
  nb::list waiters;
  for (const cpu::Waiter& waiter : fault->waiters) waiters.append(to_record(waiter));
  RecordBuilder record;
  record("cause", fault->cause)("kernel", fault->kernel)("address", fault->address)("text", fault->text);
  record("access_bytes", fault->access_bytes)("malloc_failed", fault->malloc_failed)("waiters", waiters);
  record("image", fault->image)("memory", nb::none())("place", nb::none());
  if (fault->memory) record("memory", nb::make_tuple(fault->memory->begin, fault->memory->end));
  if (fault->place) record("place", to_record(*fault->place));
  return Ref::borrow(record.fields.ptr());
}

void define_executor(PyObject* target) {
  auto module = nb::borrow<nb::module_>(target);
  module.def("remember_memory", [](Address begin, Address end) { cpu::remember_memory({begin, end}); });
  module.def("forget_memory", [](Address begin, Address end) { cpu::forget_memory({begin, end}); });
  cpu::on_printf_overdue(KernelOutput::print_from_thread);
  module.def("set_thread_count", cpu::set_thread_count);
  module.def("stop_workers", cpu::stop_workers);
  module.def("set_heap_bytes", cpu::set_heap_bytes);
  module.def("set_printf_bytes", cpu::set_printf_bytes);
  module.def("reset_services", cpu::reset_services);
  module.def("find_sampler", [] { return reinterpret_cast<Address>(sampling::find_sampler()); });
  module.def("expire_plans", [] { ++plan_generation; });
  module.attr("MULTIPROCESSORS") = cpu::kMultiprocessors;
  module.attr("BLOCKS_PER_MULTIPROCESSOR") = cpu::kBlocksPerMultiprocessor;
  module.attr("MOST_CPU_DEVICES") = cpu::kMostDevices;
  module.attr("DEFAULT_HEAP_BYTES") = cpu::kDefaultHeapBytes;
  module.attr("DEFAULT_PRINTF_BYTES") = cpu::kDefaultPrintfBytes;
  module.attr("REPORT_PENDING") = kReportPending;
}

}  // namespace cuore
