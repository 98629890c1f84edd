#include "graph.h"

#include <cstring>

#include "capture.h"
#include "keywords.h"
#include "stream.h"
#include "trace.h"

namespace cuore {
namespace {

using Definition = Box<GraphDefinition>;

// One instantiation. A launch shares it, so that another thread may close the graph meanwhile.
struct Executable {
  Executable(std::shared_ptr<Context> context_, Handle handle_, Ref definition_)
      : context(std::move(context_)), handle(handle_), definition(std::move(definition_)) {}
  ~Executable() {
    if (!context->is_own()) return;
    std::optional<ReleasedGil> released;  // The driver may wait for a callback, which needs it.
    if (Definition::of(definition.get()).features & GraphDefinition::kHostCalls) released.emplace();
    context->device().graphs().destroy_executable(handle);
  }

  const std::shared_ptr<Context> context;
  const Handle handle;
  Ref definition;
};

struct Graph {
  std::shared_ptr<Executable> executable;  // null once closed

  int traverse(visitproc visit, void* arg) const {
    if (executable.use_count() == 1) Py_VISIT(executable->definition.get());
    return 0;
  }

  std::shared_ptr<Executable> open() const {
    if (!executable)
      raise_cuore("InvalidValueError", "the graph is closed", kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE");
    executable->context->require_open();
    return executable;
  }
};

unsigned to_flags(PyObject* value) { return static_cast<unsigned>(to_unsigned(value)); }

Ref begin(PyObject* self, Args arguments) {
  Definition::of(self).begin(timeline_of(arguments[0]), to_unsigned(arguments[1]), to_int(arguments[2]));
  timeline_of(arguments[0])->capture()->owner = self;
  return Ref::none();
}

Ref end(PyObject* self, Args arguments) {
  Definition::of(self).end(*timeline_of(arguments[0]));
  return Ref::none();
}

Ref abandon(PyObject* self, Args) {
  GraphDefinition& definition = Definition::of(self);
  if (definition.context && definition.context->is_own()) definition.abandon();
  return Ref::none();
}

Ref count_nodes(PyObject* self, Args) {
  const GraphDefinition& definition = Definition::of(self);
  const Handle graph = definition.finished();
  std::size_t count = 0;
  definition.context->check(definition.device().count_nodes(count, graph), "counting a graph's nodes");
  return Ref::of_unsigned(count);
}

Ref write_dot(PyObject* self, Args arguments) {
  const GraphDefinition& definition = Definition::of(self);
  const Handle graph = definition.finished();
  const char* path = PyBytes_AsString(arguments[0]);
  if (!path) throw PythonError();
  definition.context->check(definition.device().write_dot(graph, path, to_flags(arguments[1])),
                            "writing a graph as DOT");
  return Ref::none();
}

Ref create_condition(PyObject* self, Args arguments) {
  const GraphDefinition& definition = Definition::of(self);
  const Handle graph = definition.capture_on(*timeline_of(arguments[0])).graph;
  const auto initial = is_given(arguments[1]) ? std::optional(to_flags(arguments[1])) : std::nullopt;
  Handle condition = 0;
  definition.context->check(definition.device().create_condition(condition, graph, initial),
                            "creating a condition");
  return Ref::of_unsigned(condition);
}

Ref add_conditional(PyObject* self, Args arguments) {
  GraphDefinition& definition = Definition::of(self);
  const auto stream = timeline_of(arguments[0]);
  definition.capture_on(*stream);
  std::vector<Handle> bodies(to_flags(arguments[3]));
  const auto kind = static_cast<Conditional>(to_int(arguments[2]));
  definition.context->check(
      definition.device().add_conditional(stream->handle, to_unsigned(arguments[1]), kind, bodies),
      "adding a conditional node");
  definition.features |= GraphDefinition::kConditionals;
  Ref handles = Ref::take(PyList_New(0));
  for (const Handle body : bodies)
    if (PyList_Append(handles.get(), Ref::of_unsigned(body).get()) < 0) throw PythonError();
  return handles;
}

Ref embed(PyObject* self, Args arguments) {
  Definition::of(self).embed(*timeline_of(arguments[0]), arguments[1],
                             Definition::checked(arguments[1], "a graph"));
  return Ref::none();
}

Ref allocate(PyObject* self, Args arguments) {
  return Ref::of_unsigned(
      Definition::of(self).allocate(timeline_of(arguments[0]), to_unsigned(arguments[1])));
}

Ref free_block(PyObject* self, Args arguments) {
  Definition::of(self).free(to_unsigned(arguments[0]),
                            is_given(arguments[1]) ? timeline_of(arguments[1]) : nullptr);
  return Ref::none();
}

Ref features(GraphDefinition& definition) { return Ref::of_unsigned(definition.features); }

Ref instantiate(PyObject* self, Args arguments) {
  const GraphDefinition& definition = Definition::checked(arguments[0], "a graph");
  const Handle graph = definition.finished();
  const unsigned flags = to_flags(arguments[1]);
  GraphDevice& device = definition.device();
  Handle handle = 0;
  definition.context->check(
      definition.context->block_on([&] { return device.instantiate(handle, graph, flags); }),
      "completing a graph");
  Box<Graph>::of(self).executable =
      std::make_shared<Executable>(definition.context, handle, Ref::borrow(arguments[0]));
  return Ref::none();
}

Ref update(PyObject* self, Args arguments) {
  const auto executable = Box<Graph>::of(self).open();
  const GraphDefinition& source = Definition::checked(arguments[0], "a graph");
  const Handle graph = source.finished();
  if (source.context != executable->context)
    raise_invalid_value("a graph can only be updated from one of its own device");
  GraphDevice& device = source.device();
  int reason = 0;
  const Status status =
      source.context->block_on([&] { return device.update(executable->handle, graph, reason); });
  if (status == kGraphUpdateFailure) return Ref::of_unsigned(reason ? static_cast<unsigned>(reason) : 1);
  source.context->check(status, "updating a graph");
  executable->definition = Ref::borrow(arguments[0]);
  return Ref::of_unsigned(0);
}

std::shared_ptr<Timeline> stream_for(const Executable& executable, PyObject* given) {
  auto stream = is_given(given) ? timeline_of(given) : default_timeline_of(*executable.context);
  if (stream->context != executable.context)
    raise_invalid_value("a graph runs on a stream of the device that it was built on");
  return stream;
}

Ref upload(PyObject* self, Args arguments) {
  const auto executable = Box<Graph>::of(self).open();
  const auto stream = stream_for(*executable, arguments[0]);
  if (stream->capture()) raise_capture_error("a graph cannot be uploaded on a stream that is being captured");
  Context& context = *executable->context;
  context.check(
      context.block_on([&] { return context.device().graphs().upload(executable->handle, stream->handle); }),
      "uploading a graph");
  return Ref::none();
}

Ref launch(PyObject* self, const std::array<PyObject*, 1>& arguments) {
  const auto executable = Box<Graph>::of(self).open();
  const auto stream = stream_for(*executable, arguments[0]);
  const Ref object = executable->definition;
  GraphDefinition& definition = Definition::of(object.get());
  if (Capture* capture = stream->capture()) [[unlikely]] {
    capture->definition.embed(*stream, object.get(), definition);
    return Ref::none();
  }
  Context& context = *executable->context;
  GraphDevice& device = context.device().graphs();
  const Traced traced(*stream, [] { return Py_BuildValue("ss{}", "graph", "graph"); });
  const auto enqueue = [&] { return device.launch(executable->handle, stream->handle); };
  const bool has_host_calls = definition.features & GraphDefinition::kHostCalls;
  const Status status = context.block_on(
      [&] { return has_host_calls ? context.host_call_gate().admit(stream->handle, enqueue) : enqueue(); });
  context.check(status, "launching a graph");
  Timeline& books = stream->books();
  definition.book(books, books.advance());
  books.hold(object.get(), definition.bytes());
  return Ref::none();
}

Ref close(PyObject* self, Args) {
  std::exchange(Box<Graph>::of(self).executable, {});
  return Ref::none();
}

Ref graph_handle(Graph& graph) { return Ref::of_unsigned(graph.executable ? graph.executable->handle : 0); }

// The collector rests meanwhile: freeing what it finds may wait for the device, which is waiting for this
// call.
void call_python(void* callable) {
  static int was_collecting = 0;  // guarded by the GIL
  if (is_finalizing()) return;
  const PyGILState_STATE state = PyGILState_Ensure();
  if (Context::host_calls++ == 0) was_collecting = PyGC_Disable();
  Context::is_in_host_call = true;
  if (PyObject* result = PyObject_CallNoArgs(static_cast<PyObject*>(callable)))
    Py_DECREF(result);
  else
    PyErr_WriteUnraisable(static_cast<PyObject*>(callable));
  Context::is_in_host_call = false;
  if (--Context::host_calls == 0 && was_collecting) PyGC_Enable();
  PyGILState_Release(state);
}

void copy_on_host(void* record) {
  struct {
    void* to;
    const void* from;
    std::size_t size;
  } copy;
  std::memcpy(&copy, record, sizeof copy);
  if (copy.size) std::memcpy(copy.to, copy.from, copy.size);
}

// From then on a Python host function runs on the thread that launches it. Python could otherwise end the
// driver's thread in the middle of one, and every later wait would hang.
bool is_exiting = false;

Ref begin_exit(PyObject*, Args) {
  is_exiting = true;
  return Ref::none();
}

Ref launch_host(PyObject*, Args arguments) {
  const auto stream = timeline_of(arguments[0]);
  PyObject* keeper = arguments[3];
  const HostCall call = is_given(arguments[1])
                            ? HostCall{reinterpret_cast<void (*)(void*)>(to_unsigned(arguments[1])),
                                       reinterpret_cast<void*>(to_unsigned(arguments[2]))}
                            : HostCall{call_python, keeper};
  if (Capture* capture = stream->capture()) {
    if (capture->is_body) raise_capture_error("a conditional's body cannot hold host callbacks");
    capture->definition.features |= GraphDefinition::kHostCalls;
  }
  if (call.function == call_python && !stream->capture() && (is_exiting || is_finalizing())) {
    stream->synchronize();
    cuore::call(keeper);
    return Ref::none();
  }
  Context& context = *stream->context;
  Context::gpus_have_host_calls |= !context.device().is_host;
  const Traced traced(*stream, [] { return Py_BuildValue("ss{}", "host", "host function"); });
  const auto enqueue = [&] { return context.device().graphs().launch_host(call, stream->handle); };
  context.check(context.block_on([&] { return context.host_call_gate().admit(stream->handle, enqueue); }),
                "launching a host function");
  stream->books().advance();
  if (Capture* capture = stream->capture())
    capture->keep_collectable(keeper);
  else
    stream->books().hold(keeper, 0);
  return Ref::none();
}

Ref captured_by(PyObject*, Args arguments) {
  const Capture* capture = timeline_of(arguments[0])->capture();
  return capture ? Ref::borrow(capture->owner) : Ref::none();
}

Ref stand_in(PyObject*, Args arguments) {
  auto stream = is_given(arguments[0]) ? timeline_of(arguments[0]) : nullptr;
  if (stream && stand_in_stream())
    raise_capture_error(
        "cuore.capture cannot be nested; capture the inner function first and launch its graph");
  set_stand_in_stream(std::move(stream));
  return Ref::none();
}

// Makes one call of the graph memory of a stream's device.
template <class Call>
void manage_memory(PyObject* stream, Call call) {
  const auto context = timeline_of(stream)->context;
  context->check(context->block_on([&] { return call(context->device().graphs()); }),
                 "managing the memory of graphs");
}

Ref read_memory(PyObject*, Args arguments) {
  const auto which = static_cast<GraphMemory>(to_int(arguments[1]));
  std::uint64_t bytes = 0;
  manage_memory(arguments[0], [&](GraphDevice& device) { return device.read_memory(bytes, which); });
  return Ref::of_unsigned(bytes);
}

Ref reset_memory(PyObject*, Args arguments) {
  const auto which = static_cast<GraphMemory>(to_int(arguments[1]));
  manage_memory(arguments[0], [&](GraphDevice& device) { return device.reset_memory(which); });
  return Ref::none();
}

Ref trim_memory(PyObject*, Args arguments) {
  manage_memory(arguments[0], [](GraphDevice& device) { return device.trim_memory(); });
  return Ref::none();
}

}  // namespace

void define_graphs(PyObject* module) {
  static PyMethodDef definition_methods[] = {method<begin, 3>("begin"),
                                             method<end, 1>("end"),
                                             method<abandon, 0>("abandon"),
                                             method<count_nodes, 0>("count_nodes"),
                                             method<write_dot, 2>("write_dot"),
                                             method<create_condition, 2>("create_condition"),
                                             method<add_conditional, 4>("add_conditional"),
                                             method<embed, 2>("embed"),
                                             method<allocate, 2>("allocate"),
                                             method<free_block, 2>("free"),
                                             {}};
  static PyGetSetDef definition_properties[] = {property<GraphDefinition, features>("features"), {}};
  Definition::define(module, "cuore._native.GraphDefinition",
                     {{Py_tp_methods, definition_methods}, {Py_tp_getset, definition_properties}});

  static constexpr Keywords<1> kLaunch{"launch", {"stream"}, 0};
  static PyMethodDef graph_methods[] = {
      keyword_method<kLaunch, launch>("launch($self, /, stream=None)\n--\n\n"
                                      "Enqueue the graph on `stream`, or else on its device's default "
                                      "stream. In a capture it becomes a child graph."),
      method<instantiate, 2>("_instantiate"),
      method<update, 1>("_update"),
      method<upload, 1>("_upload"),
      method<close, 0>("_close"),
      {}};
  static PyGetSetDef graph_properties[] = {
      property<Graph, graph_handle>("handle", "The CUgraphExec, or 0 once closed."), {}};
  Box<Graph>::define(module, "cuore._native.Graph",
                     {{Py_tp_methods, graph_methods}, {Py_tp_getset, graph_properties}});

  static PyMethodDef functions[] = {
      method<begin_exit, 0>("begin_exit"),         method<launch_host, 4>("launch_host"),
      method<captured_by, 1>("captured_by"),       method<stand_in, 1>("stand_in_for_default_stream"),
      method<read_memory, 2>("read_graph_memory"), method<reset_memory, 2>("reset_graph_memory"),
      method<trim_memory, 1>("trim_graph_memory"), {}};
  if (PyModule_AddFunctions(module, functions) < 0 ||
      PyModule_AddObjectRef(module, "HOST_COPY_FUNCTION",
                            Ref::of_unsigned(reinterpret_cast<Address>(copy_on_host)).get()) < 0)
    throw PythonError();
}

}  // namespace cuore
