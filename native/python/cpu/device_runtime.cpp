// Passes the questions of the CPU's device runtime on to Python.
#include <nanobind/nanobind.h>

#include "cpu/services/module_queries.h"
#include "python/cpu/bindings.h"
#include "python/objects/context.h"

namespace nb = nanobind;

namespace cuore {
namespace {

class PythonQueries final : public cpu::ModuleQueries {
 public:
  explicit PythonQueries(nb::callable answer) : answer_(std::move(answer)) {}

 private:
  // The device is waiting for this call, as for a host function, so nothing in it may wait for the device.
  // Freeing what the garbage collector finds could.
  Answer compute(const Question& question) noexcept override {
    if (is_finalizing()) return {.text = "Python is exiting", .has_failed = true};
    const PyGILState_STATE state = without_unwinding(PyGILState_Ensure);
    const int was_collecting = PyGC_Disable();
    Context::is_in_host_call = true;
    Answer answer = without_unwinding([&] { return put(question); });
    if (was_collecting) PyGC_Enable();
    PyGILState_Release(state);
    return answer;
  }

  Answer put(const Question& question) try {
    const auto [a, b, c, d] = question.arguments;
    const nb::object reply = answer_(static_cast<unsigned>(question.call), a, b, c, d);
    if (nb::isinstance<nb::str>(reply)) return {.text = nb::borrow<nb::str>(reply).c_str()};
    const auto words = nb::cast<nb::tuple>(reply);
    Answer answer{.error = nb::cast<std::uint64_t>(words[0])};
    for (std::size_t index = 1; index < words.size(); ++index)
      answer.values.at(index - 1) = nb::cast<std::uint64_t>(words[index]);
    return answer;
  } catch (const nb::python_error& error) {
    return {.text = nb::str(error.value()).c_str(), .has_failed = true};
  } catch (const std::exception& error) {
    return {.text = error.what(), .has_failed = true};
  }

  const nb::callable answer_;
};

}  // namespace

void define_device_runtime(PyObject* target) {
  nb::class_<PythonQueries>(nb::borrow<nb::module_>(target), "ModuleQueries")
      .def(nb::init<nb::callable>())
      .def("serve", [](PythonQueries& self,
                       Address image) { self.serve(*reinterpret_cast<const cpu::KernelImage*>(image)); })
      .def_static("forget_answers", cpu::ModuleQueries::forget_answers);
}

}  // namespace cuore
