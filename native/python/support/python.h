// The thin layer over Python's C API that the hot paths use. All of it needs the GIL.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <array>
#include <cstdint>
#include <new>
#include <span>
#include <string>
#include <utility>

#include "status.h"

namespace cuore {

// Thrown with Python's error indicator set.
struct PythonError {};

// An owning reference, or null.
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : object_(Py_XNewRef(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ && Py_REFCNT(object_) == 1) [[unlikely]]
      drop_last(object_);
    else
      Py_XDECREF(object_);
  }

  static Ref borrow(PyObject* object) { return Ref(Py_XNewRef(object)); }
  // Takes what a C API call returned, and throws if it failed.
  static Ref take(PyObject* result) { return result ? Ref(result) : throw PythonError(); }
  static Ref none() { return borrow(Py_None); }
  static Ref of_bool(bool value) { return borrow(value ? Py_True : Py_False); }
  static Ref of_unsigned(std::uint64_t value) { return take(PyLong_FromUnsignedLongLong(value)); }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_; }

 private:
  explicit Ref(PyObject* object) : object_(object) {}
  static void drop_last(PyObject* object);  // which can run any Python code
  PyObject* object_ = nullptr;
};

using Args = std::span<PyObject* const>;

[[noreturn]] void raise(PyObject* type, const std::string& message);
// `type` names a class in cuore.errors.
[[noreturn]] void raise_cuore(const char* type, const std::string& message, Status status);
[[noreturn]] void raise_invalid_value(const std::string& message);

std::uint64_t to_unsigned(PyObject* object);
int to_int(PyObject* object);
bool to_bool(PyObject* object);
std::string to_text(PyObject* object);  // str(object)
std::string repr(PyObject* object);     // cut short if long
inline Ref attribute(PyObject* object, const char* name) {
  return Ref::take(PyObject_GetAttrString(object, name));
}
inline bool is_given(PyObject* argument) { return argument && argument != Py_None; }

// Whether the interpreter has passed its exit handlers, so that no other thread gets the GIL again. It needs
// no GIL.
bool is_finalizing();
[[noreturn]] void sleep_forever();

// Runs a call of the C API that may take the GIL. At exit Python ends a daemon thread there by unwinding it,
// which would run destructors without the GIL, and abort if one was under way. The thread sleeps instead.
template <class Call>
auto without_unwinding(Call call) {
  struct Guard {
    bool returned = false;
    ~Guard() {
      if (!returned) sleep_forever();
    }
  } guard;
  const auto result = call();
  guard.returned = true;
  return result;
}

template <class... Objects>
Ref call(PyObject* callable, Objects... arguments) {
  PyObject* const stack[] = {arguments..., nullptr};
  return Ref::take(
      without_unwinding([&] { return PyObject_Vectorcall(callable, stack, sizeof...(arguments), nullptr); }));
}

// The items of a tuple that must hold exactly `count`.
Args unpack(PyObject* tuple, std::size_t count);

// What native code needs from the runtime. cuore/runtime/hooks.py sets it, and `_native.pyi` has the types.
struct Hooks {
  PyObject *event_type, *buffer_type, *current_context, *as_stream, *event_flags, *classify_type,
      *describe_argument;
  PyObject *library_stream, *torch_functions, *numpy_dtype;
};
extern Hooks hooks;

class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    without_unwinding([this] { return PyEval_RestoreThread(state_), true; });
  }

 private:
  PyThreadState* state_;
};

// Sets aside the error being raised, for code that may run while one is.
class SavedError {
 public:
  SavedError() { PyErr_Fetch(&type_, &value_, &traceback_); }
  SavedError(const SavedError&) = delete;
  ~SavedError() { PyErr_Restore(type_, value_, traceback_); }

 private:
  PyObject *type_, *value_, *traceback_;
};

// Runs C++ code on Python's behalf: null, with the error set, if it throws.
template <class Body>
PyObject* enter(Body body) {
  try {
    return body().release();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

// A Python object that holds a T. The runtime's public classes derive from these types.
//
// A T with a `traverse` takes part in garbage collection. It must show only what nothing else uses through
// it: an object that is not shown counts as in use. Nothing is cleared, as every cycle has a link of
// Python's.
template <class T>
struct Box {
  PyObject_HEAD T value;

  static inline PyTypeObject* type;
  static constexpr bool kIsCollected = requires { &T::traverse; };

  static bool holds(PyObject* object) { return PyObject_TypeCheck(object, type); }
  static T& of(PyObject* object) { return reinterpret_cast<Box*>(object)->value; }

  static T& checked(PyObject* object, const char* what) {
    if (!holds(object))
      raise(PyExc_TypeError, std::string("expected ") + what + ", got " + Py_TYPE(object)->tp_name);
    return of(object);
  }

  static Ref make(PyObject* subtype) {
    auto* as_type = reinterpret_cast<PyTypeObject*>(subtype);
    Ref object = Ref::take(as_type->tp_alloc(as_type, 0));
    new (&of(object.get())) T();
    return object;
  }

  static PyObject* create(PyTypeObject* subtype, PyObject*, PyObject*) {
    return enter([&] { return make(reinterpret_cast<PyObject*>(subtype)); });
  }

  static void destroy(PyObject* object) {
    PyTypeObject* subtype = Py_TYPE(object);
    if constexpr (kIsCollected) PyObject_GC_UnTrack(object);
    of(object).~T();
    subtype->tp_free(object);
    Py_DECREF(subtype);
  }

  // Adds the type to `module`. `name` is qualified and, like the tables in `slots`, static.
  static void define(PyObject* module, const char* name, std::initializer_list<PyType_Slot> slots,
                     unsigned flags = 0) {
    std::array<PyType_Slot, 12> all{
        {{Py_tp_new, reinterpret_cast<void*>(create)}, {Py_tp_dealloc, reinterpret_cast<void*>(destroy)}}};
    std::size_t count = 2;
    for (const PyType_Slot& slot : slots) all.at(count++) = slot;
    if constexpr (kIsCollected) {
      const traverseproc traverse = [](PyObject* self, visitproc visit, void* arg) {
        Py_VISIT(Py_TYPE(self));
        return of(self).traverse(visit, arg);
      };
      all.at(count++) = {Py_tp_traverse, reinterpret_cast<void*>(traverse)};
      flags |= Py_TPFLAGS_HAVE_GC;
    }
    PyType_Spec spec{name, sizeof(Box), 0,
                     static_cast<unsigned>(Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | flags), all.data()};
    type = reinterpret_cast<PyTypeObject*>(Ref::take(PyType_FromSpec(&spec)).release());
    if (PyModule_AddType(module, type) < 0) throw PythonError();
  }
};

// A function or method of exactly `count` positional arguments, or of at least that many with `variadic`.
template <Ref (*body)(PyObject* self, Args), std::size_t count, bool variadic = false>
PyMethodDef method(const char* name, const char* doc = nullptr) {
  auto entry = +[](PyObject* self, PyObject* const* arguments, Py_ssize_t size) {
    return enter([&] {
      const auto given = static_cast<std::size_t>(size);
      if (given != count && !(variadic && given > count))
        raise(PyExc_TypeError, "expected " + std::string(variadic ? "at least " : "") +
                                   std::to_string(count) + " arguments, got " + std::to_string(given));
      return body(self, {arguments, given});
    });
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(entry)), METH_FASTCALL, doc};
}

// A property whose `get` is `Ref(T&)` and whose optional `set` is `void(T&, PyObject*)`.
template <class T, auto get, auto set = nullptr>
PyGetSetDef property(const char* name, const char* doc = nullptr) {
  PyGetSetDef definition{name,
                         [](PyObject* self, void*) { return enter([&] { return get(Box<T>::of(self)); }); },
                         nullptr, doc, nullptr};
  if constexpr (!std::is_null_pointer_v<decltype(set)>) {
    definition.set = [](PyObject* self, PyObject* value, void*) {
      try {
        if (!value) raise(PyExc_AttributeError, "this attribute cannot be deleted");
        set(Box<T>::of(self), value);
        return 0;
      } catch (const PythonError&) {
        return -1;
      }
    };
  }
  return definition;
}

}  // namespace cuore
