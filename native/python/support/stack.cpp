#include "python/support/stack.h"

#include <cstring>

#include "os/thread_state.h"
#include "os/threads.h"
#include "device.h"

namespace cuore {
namespace {

struct Errand {
  PyObject* function;
  PyObject *result = nullptr, *error_type = nullptr, *error = nullptr, *traceback = nullptr;

  static void* run(void* self) {
    Errand& errand = *static_cast<Errand*>(self);
    const PyGILState_STATE state = PyGILState_Ensure();
    errand.result = PyObject_CallNoArgs(errand.function);
    PyErr_Fetch(&errand.error_type, &errand.error, &errand.traceback);
    PyGILState_Release(state);
    return nullptr;
  }
};

Ref free_stack_bytes(PyObject*, Args) {
  thread_local const cpu::execution::NativeStack stack;
  return Ref::of_unsigned(stack.free_bytes());
}

// Python's own threads all take one size of stack, which is the program's to set.
Ref call_on_new_thread(PyObject*, Args arguments) {
  if (is_finalizing()) return call(arguments[0]);  // no other thread gets the GIL
  const std::size_t bytes = to_unsigned(arguments[1]);
  Errand errand{arguments[0]};
  int failure;
  {
    ReleasedGil released;
    failure = os::run_on_new_thread(bytes, Errand::run, &errand);
  }
  if (failure)
    raise_cuore("OutOfMemoryError",
                "the compiler needs a thread with " + std::to_string(bytes >> 20) +
                    " MiB of stack, and none could be started: " + std::strerror(failure),
                kOutOfMemory);
  PyErr_Restore(errand.error_type, errand.error, errand.traceback);
  return Ref::take(errand.result);
}

}  // namespace

void define_stacks(PyObject* module) {
  static PyMethodDef functions[] = {method<free_stack_bytes, 0>("free_stack_bytes"),
                                    method<call_on_new_thread, 2>("call_on_new_thread"),
                                    {}};
  if (PyModule_AddFunctions(module, functions) < 0) throw PythonError();
}

}  // namespace cuore
