// What the stand-ins for NVIDIA's libraries need beyond the runtime's objects: work on plain addresses, and
// the strictness of a GPU.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "cpu/device/isolation.h"
#include "cpu/executor/executor.h"
#include "cpu/services/known_memory.h"
#include "python/cpu/bindings.h"
#include "python/cpu/kernel_output.h"
#include "python/memory/usage.h"
#include "python/objects/stream.h"
#include "python/objects/trace.h"

namespace nb = nanobind;

namespace cuore {
namespace {

template <class Work>
void transfer(nb::handle given, const char* kind, std::size_t size, PyObject* keeper, Work work) {
  const auto stream = stream_of(given.ptr());
  Context& context = *stream->context;
  Usage usage(*stream);
  usage.prepare();
  {
    const Traced traced(*stream, kind, size);
    context.check(context.block_on([&] { return work(context.device(), stream->handle); }), "moving memory");
  }
  usage.commit(keeper);
  usage.finish();
}

void copy_at(nb::handle stream, Address to, Address from, std::size_t size, nb::handle keeper) {
  transfer(stream, "copy", size, keeper.is_none() ? nullptr : keeper.ptr(),
           [&](Device& device, Handle handle) { return device.copy(to, from, size, handle); });
}

void fill_at(nb::handle stream, Address to, std::uint32_t pattern, unsigned width, std::size_t count) {
  transfer(stream, "fill", width * count, nullptr,
           [&](Device& device, Handle handle) { return device.fill(to, pattern, width, count, handle); });
}

std::optional<std::pair<Address, std::size_t>> allocation_extent(Address address) {
  const Allocation* const found = Allocation::find(address);
  return found ? std::optional(std::pair(found->range.begin, found->size())) : std::nullopt;
}

}  // namespace

void define_c_api(PyObject* target) {
  auto module = nb::borrow<nb::module_>(target);
  module.def("copy_at", copy_at, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("fill_at", fill_at);
  module.def("allocation_extent", allocation_extent);
  module.def("is_known_memory", [](Address address, std::size_t size) {
    return cpu::find_known_memory(address, size).has_value();
  });
  module.def("isolate_allocations", cpu::isolate_allocations);
  module.def("print_as_c_program", KernelOutput::serve_c_program);
  module.def("print_kernel_output", KernelOutput::print);
  module.def("drop_kernel_output", [] { return cpu::take_printf().size(); });
}

}  // namespace cuore
