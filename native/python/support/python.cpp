#include "python/support/python.h"

#include <chrono>
#include <climits>
#include <thread>

namespace cuore {

Hooks hooks;

void Ref::drop_last(PyObject* object) {
  without_unwinding([object] { return Py_DecRef(object), true; });
}

bool is_finalizing() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing();
#else
  return _Py_IsFinalizing();
#endif
}

void sleep_forever() {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

void raise(PyObject* type, const std::string& message) {
  PyErr_SetString(type, message.c_str());
  throw PythonError();
}

void raise_cuore(const char* type, const std::string& message, Status status) {
  const Ref module = Ref::take(PyImport_ImportModule("cuore.status"));
  const Ref error = Ref::take(
      PyObject_CallMethod(module.get(), "make_error", "sNi", type,
                          PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "replace"), status));
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error.get());
  throw PythonError();
}

void raise_invalid_value(const std::string& message) {
  raise_cuore("InvalidValueError", message, kInvalidValue);
}

std::uint64_t to_unsigned(PyObject* object) {
  const std::uint64_t value = PyLong_AsUnsignedLongLong(Ref::take(PyNumber_Index(object)).get());
  if (value == UINT64_MAX && PyErr_Occurred()) {
    PyErr_Clear();
    raise_invalid_value("expected a size, address or handle from 0 to 2**64 - 1, got " + repr(object));
  }
  return value;
}

int to_int(PyObject* object) {
  int overflow = 0;
  const long value = PyLong_AsLongAndOverflow(object, &overflow);
  if (value == -1 && PyErr_Occurred()) throw PythonError();
  if (overflow || value < INT_MIN || value > INT_MAX)
    raise_invalid_value(repr(object) + " does not fit in 32 bits");
  return static_cast<int>(value);
}

bool to_bool(PyObject* object) {
  const int truth = PyObject_IsTrue(object);
  if (truth < 0) throw PythonError();
  return truth;
}

std::string to_text(PyObject* object) {
  const Ref text = Ref::take(PyObject_Str(object));
  const char* utf8 = PyUnicode_AsUTF8(text.get());
  return utf8 ? utf8 : throw PythonError();
}

std::string repr(PyObject* object) { return to_text(Ref::take(PyUnicode_FromFormat("%.80R", object)).get()); }

Args unpack(PyObject* tuple, std::size_t count) {
  if (!PyTuple_Check(tuple) || static_cast<std::size_t>(PyTuple_GET_SIZE(tuple)) != count)
    raise(PyExc_TypeError, "expected a tuple of " + std::to_string(count) + ", got " + repr(tuple));
  return {PySequence_Fast_ITEMS(tuple), count};
}

}  // namespace cuore
