#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>

#include "python/cpu/bindings.h"
#include "tools/counter.h"
#include "tools/tracer.h"

namespace nb = nanobind;

namespace cuore {

void define_tools(PyObject* target) {
  using Index = std::array<std::uint32_t, 3>;
  auto module = nb::borrow<nb::module_>(target);
  module.def("start_counting",
             [](const nb::bytes& log) { tools::start_counting({log.c_str(), log.size()}); });
  module.def("stop_counting", tools::stop_counting);
  module.def("start_tracing_thread",
             [](const Index& block, const Index& thread, std::uint64_t most_events, const nb::bytes& log) {
               tools::start_tracing({block, thread, most_events}, {log.c_str(), log.size()});
             });
  module.def("stop_tracing_thread", tools::stop_tracing);
}

}  // namespace cuore
