// `cuore._native`. The objects on hot paths define themselves with the C API; the rest is bound here.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <map>

#include "arrays.h"
#include "buffer.h"
#include "check/check.h"
#include "current_device.h"
#include "graph.h"
#include "launch.h"
#include "launch_shape.h"
#include "stack.h"
#include "stream.h"
#include "trace.h"
#include "view.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace cuore {
namespace {

// Python's share in a context.
struct ContextShare {
  std::shared_ptr<Context> context;
  Context* operator->() const { return context.get(); }
};

nb::object to_object(Ref reference) { return nb::steal(reference.release()); }

ContextShare share(std::unique_ptr<Device> device, nb::handle raise_status, Handle pool) {
  auto context = std::make_shared<Context>(std::move(device), Ref::borrow(raise_status.ptr()));
  context->pool = pool;
  context->timeline(kLegacyStream);
  return {std::move(context)};
}

ContextShare open_gpu_context(int ordinal, nb::callable find_symbol, nb::callable raise_status, Handle pool) {
  std::unique_ptr<Device> device;
  const auto find = [&](const char* name) {
    nb::gil_scoped_acquire acquired;
    return nb::cast<Address>(find_symbol(name));
  };
  Status status;
  {
    nb::gil_scoped_release released;
    status = open_gpu(device, ordinal, find);
  }
  if (status != kSuccess) raise_status(status, "opening the device", "");
  return share(std::move(device), raise_status, pool);
}

void create_stream(const ContextShare& self, nb::handle stream, bool nonblocking, int priority) {
  Stream& target = Box<Stream>::checked(stream.ptr(), "a Stream");
  self->require_open();
  Handle handle = 0;
  self->check(self->device().create_stream(handle, nonblocking ? kNonBlockingStream : 0, priority),
              "creating a stream");
  target.timeline = self->timeline(handle, true);
}

void borrow_stream(const ContextShare& self, nb::handle stream, Handle handle, nb::handle lender) {
  Stream& target = Box<Stream>::checked(stream.ptr(), "a Stream");
  self->require_open();
  if (handle <= kPerThreadStream || self->has_timeline(handle)) {
    target.timeline = self->timeline(handle);
    return;
  }
  unsigned flags = 0;
  int priority = 0;
  // This only tests the handle, and the driver does not promise to answer during a capture.
  if (!self->device().is_capturing(handle))
    self->check(self->device().describe_stream(handle, flags, priority), "taking over a stream");
  target.timeline = self->timeline(handle);
  target.timeline->lender = Ref::borrow(lender.ptr());
}

void set_hook(const std::string& name, nb::handle value) {
  const std::map<std::string, PyObject**> slots{{"event_type", &hooks.event_type},
                                                {"buffer_type", &hooks.buffer_type},
                                                {"as_stream", &hooks.as_stream},
                                                {"current_context", &hooks.current_context},
                                                {"event_flags", &hooks.event_flags},
                                                {"classify_type", &hooks.classify_type},
                                                {"library_stream", &hooks.library_stream},
                                                {"numpy_dtype", &hooks.numpy_dtype},
                                                {"describe_argument", &hooks.describe_argument}};
  *slots.at(name) = Py_NewRef(value.ptr());
}

void bind_context(nb::module_& module) {
  using Self = const ContextShare&;
  nb::class_<ContextShare>(module, "Context")
      .def_prop_ro("handle", [](Self self) { return self->device().handle(); })
      .def_prop_ro("is_open", [](Self self) { return self->is_open(); })
      .def_prop_ro("is_own", [](Self self) { return self->is_own(); })
      .def("set_owner", [](Self self, nb::handle owner) { self->owner = Ref::borrow(owner.ptr()); })
      .def("require_open", [](Self self) { self->require_open(); })
      .def("choose", [](Self self) { self->choose(); })
      .def("make_current",
           [](Self self) {
             self->choose();
             self->check(self->device().make_current(), "making the device current");
           })
      .def("synchronize", [](Self self) { self->synchronize(); })
      .def("abandon_captures", [](Self self) { self->abandon_captures(); })
      .def("work_counts",
           [](Self self) {
             nb::dict counts;
             for (const auto& [stream, count] : self->work_counts()) counts[nb::int_(stream)] = count;
             return counts;
           })
      .def("reset", [](Self self) { self->reset(); })
      .def("close", [](Self self) { self->close(); })
      .def("has_stream", [](Self self, Handle handle) { return self->has_timeline(handle); })
      .def("create_stream", create_stream)
      .def("borrow_stream", borrow_stream, "stream"_a, "handle"_a, "lender"_a.none())
      .def("allocate",
           [](Self self, nb::handle size) {
             self->require_open();
             auto allocation = Allocation::on_device(to_unsigned(size.ptr()), self->pool, *self.context,
                                                     self->default_timeline());
             return to_object(make_buffer(hooks.buffer_type, std::move(allocation), Py_None));
           })
      .def("make_pool", [](Self self, const std::string& memory, Handle handle, std::size_t limit) {
        return to_object(make_pool(self.context, memory, handle, limit));
      });

  module.def("open_gpu", open_gpu_context);
  module.def("open_cpu", [](int ordinal, std::size_t memory_bytes, nb::callable raise_status, Handle pool) {
    return share(open_cpu(ordinal, memory_bytes), raise_status, pool);
  });
  module.def("chosen_context", [] {
    const Context* context = Context::chosen();
    return to_object(context ? context->owner : Ref::none());
  });
  module.def("current_context", [] { return to_object(Context::current().owner); });
  module.def("forget_choices", Context::forget_choices);
}

void bind_checker(nb::module_& module) {
  module.def("start_checking",
             [](bool same_value_races, double patience) { check::start({same_value_races, patience}); });
  module.def("stop_checking", check::stop);
  module.def("is_checking", check::is_on);
  module.def("take_findings", check::take_findings);
  module.def("shadow_bytes", check::shadow_bytes);
  module.attr("FINDINGS_STATUS") = check::kFindingsStatus;
}

void bind_executor(nb::module_& module) {
  module.def("remember_memory", [](Address begin, Address end) { cpu::remember_memory({begin, end}); });
  module.def("forget_memory", [](Address begin, Address end) { cpu::forget_memory({begin, end}); });
  module.def("array_extent", [](nb::handle value) {
    const Array array = array_of(value.ptr());
    if (!array.is_contiguous || array.is_read_only)
      raise_invalid_value("the array must be C-contiguous and writable");
    return nb::make_tuple(array.range.begin, array.range.end);
  });
  module.def("set_thread_count", cpu::set_thread_count);
  module.def("reset_device_heap", cpu::reset_device_heap);
  module.def("stop_workers", cpu::stop_workers);
  module.attr("MULTIPROCESSORS") = cpu::kMultiprocessors;
  module.attr("BLOCKS_PER_MULTIPROCESSOR") = cpu::kBlocksPerMultiprocessor;
}

}  // namespace
}  // namespace cuore

NB_MODULE(_native, module) {
  using namespace cuore;
  nb::set_leak_warnings(false);  // open contexts last as long as the process, by design
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const PythonError&) {
    }
  });
  watch_for_forks();
  define_streams(module.ptr());
  define_buffers(module.ptr());
  define_pools(module.ptr());
  define_views(module.ptr());
  define_launch_config(module.ptr());
  define_launching(module.ptr());
  define_graphs(module.ptr());
  define_current_device(module.ptr());
  define_tracing(module.ptr());
  define_stacks(module.ptr());
  bind_context(module);
  bind_executor(module);
  bind_checker(module);
  module.def("set_hook", set_hook);
}
