// Kernels in two tiers, whose later versions Python compiles when the executor asks.
#include "cpu/executor/tiers.h"

#include <nanobind/nanobind.h>

#include "python/cpu/bindings.h"
#include "python/objects/context.h"

namespace nb = nanobind;

namespace cuore {
namespace {

using cpu::TieredKernel;

PyObject* python_tier_compiler = nullptr;  // never released

// The device is waiting for this call, as for a host function, so nothing in it may wait for the device.
// Freeing what the garbage collector finds could.
void compile_in_python(std::uintptr_t kernel, TieredKernel::Version version) noexcept {
  if (is_finalizing()) return;
  const PyGILState_STATE state = without_unwinding(PyGILState_Ensure);
  const int was_collecting = PyGC_Disable();
  cuore::Context::is_in_host_call = true;
  const int is_continuation = version == TieredKernel::Version::Continuation;
  PyObject* const result = without_unwinding([&] {
    return PyObject_CallFunction(python_tier_compiler, "Ki", static_cast<unsigned long long>(kernel),
                                 is_continuation);
  });
  if (!result) PyErr_WriteUnraisable(python_tier_compiler);
  Py_XDECREF(result);
  if (was_collecting) PyGC_Enable();
  PyGILState_Release(state);
}

const cpu::KernelImage& image_at(Address address) {
  return *reinterpret_cast<const cpu::KernelImage*>(address);
}

}  // namespace

void define_tiers(PyObject* target) {
  nb::class_<TieredKernel>(nb::borrow<nb::module_>(target), "TieredKernel")
      .def("__init__",
           [](TieredKernel* self, Address quick, std::size_t state_bytes, std::uint32_t stack_bytes,
              std::uint32_t turns, std::int64_t compile_nanoseconds) {
             new (self) TieredKernel(image_at(quick), state_bytes, turns,
                                     TieredKernel::Duration(compile_nanoseconds));
             self->stack_bytes += stack_bytes;
           })
      .def_prop_ro("address",
                   [](const TieredKernel& self) {
                     return reinterpret_cast<Address>(static_cast<const cpu::KernelImage*>(&self));
                   })
      .def("supply",
           [](TieredKernel& self, Address image, bool is_continuation) {
             using enum TieredKernel::Version;
             self.supply(is_continuation ? Continuation : Optimized, image_at(image));
           })
      .def_static("set_compiler", [](nb::callable compile) {
        python_tier_compiler = compile.release().ptr();
        TieredKernel::set_compiler(compile_in_python);
      });
}

}  // namespace cuore
