#include "python/cpu/kernel_output.h"

#include <cstdio>
#include <mutex>

#include "cpu/executor/executor.h"
#include "python/support/python.h"

namespace cuore {
namespace {

// A write can give up the GIL, so this keeps the texts in order. A write can also collect garbage, and so
// wait.
std::recursive_mutex* printing_turn = new std::recursive_mutex;
// Guarded by the GIL.
int printers = 0;
bool prints_for_c = false;

void print_to_c(const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

// `PySys_FormatStdout` turns to C's stream if Python's is missing or refuses the text.
void print_to_python(const std::string& text) {
  const SavedError saved;
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
  if (!decoded) return print_to_c(text);
  without_unwinding([&] {
    PySys_FormatStdout("%U", decoded);
    if (PyObject* stream = PySys_GetObject("stdout"))
      Py_XDECREF(PyObject_CallMethod(stream, "flush", nullptr));
    return true;
  });
  Py_DECREF(decoded);
}

}  // namespace

void KernelOutput::print() {
  if (!cpu::holds_printf() && printers == 0) return;
  // At exit the thread that has the turn may be asleep for good.
  if (is_finalizing()) return print_to_c(cpu::take_printf());
  std::unique_lock turn(*printing_turn, std::defer_lock);
  {
    const ReleasedGil released;
    turn.lock();
  }
  ++printers;
  const std::string text = cpu::take_printf();
  if (!text.empty()) (prints_for_c ? print_to_c : print_to_python)(text);
  --printers;
}

void KernelOutput::print_from_thread() {
  if (is_finalizing()) return print_to_c(cpu::take_printf());
  const PyGILState_STATE gil = without_unwinding(PyGILState_Ensure);
  print();
  PyGILState_Release(gil);
}

void KernelOutput::after_wait() {
  if (!prints_for_c) print();
}

void KernelOutput::serve_c_program() { prints_for_c = true; }

void KernelOutput::forget() {
  cpu::forget_printf();
  printing_turn = new std::recursive_mutex;
  printers = 0;
}

}  // namespace cuore
