#include "python/memory/texture.h"

#include "python/objects/stream.h"

namespace cuore {
namespace {

// `_native.pyi` gives the arguments.
Ref attach_texture(PyObject* self, Args arguments) {
  Texture opened;
  opened.handle = to_unsigned(arguments[0]);
  opened.context = stream_of(arguments[1])->context;
  opened.keeper = Box<Buffer>::checked(arguments[2], "a Buffer").open();
  opened.memory = Box<Buffer>::checked(arguments[3], "a Buffer").open();
  const Address begin = opened.memory->range.begin + to_unsigned(arguments[4]);
  opened.texels = {begin, begin + to_unsigned(arguments[5])};
  opened.writes = to_bool(arguments[6]);
  Ref holder = Box<Texture>::make(reinterpret_cast<PyObject*>(Box<Texture>::type));
  Box<Texture>::of(holder.get()) = opened;
  opened.holder = std::move(holder);
  Box<Texture>::of(self) = std::move(opened);
  return Ref::none();
}

Ref close(PyObject* self, Args) {
  const Texture closed = std::exchange(Box<Texture>::of(self), {});
  return Ref::none();
}

Ref handle_of(Texture& texture) { return Ref::of_unsigned(texture.handle); }
Ref is_closed(Texture& texture) { return Ref::of_bool(!texture.keeper); }

}  // namespace

void define_textures(PyObject* module) {
  static PyMethodDef methods[] = {method<attach_texture, 7>("_attach"), method<close, 0>("_close"), {}};
  static PyGetSetDef properties[] = {
      property<Texture, handle_of>("_handle"),
      property<Texture, is_closed>("is_closed", "Whether `close` has been called."),
      {}};
  Box<Texture>::define(module, "cuore._native.Texture",
                       {{Py_tp_methods, methods}, {Py_tp_getset, properties}});
}

}  // namespace cuore
