#include "current_device.h"

#include "context.h"

namespace cuore {
namespace {

// The context that was last asked about. It keeps its device alive for as long as it can be chosen.
std::weak_ptr<Context> last_context;
const Context* last_address = nullptr;
PyObject* last_device = nullptr;

PyObject* device_of(Context& context) {
  if (&context != last_address || last_context.expired()) [[unlikely]] {
    last_device = Ref::take(PyObject_GetAttrString(context.owner.get(), "device")).get();
    last_context = context.weak_from_this();
    last_address = &context;
  }
  return last_device;
}

PyObject* call_device_type(PyObject* type, PyObject* const* arguments, std::size_t count,
                           PyObject* keywords) {
  return enter([&] {
    if (PyVectorcall_NARGS(count) == 0 && !keywords)
      if (Context* context = Context::chosen()) [[likely]]
        return Ref::borrow(device_of(*context));
    const Ref create =
        Ref::take(PyMethod_New(Ref::take(PyObject_GetAttrString(type, "__new__")).get(), type));
    return Ref::take(PyObject_Vectorcall(create.get(), arguments, count, keywords));
  });
}

Ref shortcut(PyObject*, Args arguments) {
  if (!PyType_Check(arguments[0])) raise(PyExc_TypeError, "expected a class");
  reinterpret_cast<PyTypeObject*>(arguments[0])->tp_vectorcall = call_device_type;
  return Ref::none();
}

}  // namespace

void define_current_device(PyObject* module) {
  static PyMethodDef functions[] = {method<shortcut, 1>("shortcut_current_device"), {}};
  if (PyModule_AddFunctions(module, functions) < 0) throw PythonError();
}

}  // namespace cuore
