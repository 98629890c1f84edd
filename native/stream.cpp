#include "stream.h"

#include <algorithm>

#include "capture.h"
#include "keywords.h"

namespace cuore {
namespace {

struct Event {
  std::shared_ptr<Context> context;
  Handle handle = 0;  // 0 once closed
  unsigned flags = 0;
  bool recorded = false;
  std::uint64_t capture = 0;  // the id of the capture that it was last recorded in
  unsigned waiters = 0;       // threads that use `handle` without the GIL
  Handle closing = 0;         // the handle, if it was closed under them

  ~Event() { close(); }

  struct Waiting {
    explicit Waiting(Event& event_) : event(event_) { ++event.waiters; }
    ~Waiting() {
      if (--event.waiters == 0 && event.closing) event.close();
    }
    Event& event;
  };

  template <class Call>
  Status enqueue(Call call) {
    const Waiting waiting(*this);
    return Context::enqueue([&, event = handle] { return call(event); });
  }

  void close() {
    if (handle) closing = std::exchange(handle, 0);
    if (!closing || waiters || !context->is_own()) return;
    const Handle event = std::exchange(closing, 0);
    flags == kUntimedEvent ? context->recycle_event(event) : context->device().destroy_event(event);
  }

  Device& device() const {
    if (!handle)
      raise_cuore("InvalidValueError", "the event is closed", kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE");
    context->require_open();
    return context->device();
  }

  void require_real() const {
    if (capture)
      raise_capture_error("the event was recorded in a capture, where it only marks a place in the graph");
  }

  bool is_done() const {
    Device& owner = device();
    require_real();
    const Status status = recorded ? owner.query_event(handle) : kSuccess;
    if (status != kNotReady) context->check(status, "querying an event");
    return status == kSuccess;
  }

  void synchronize() {
    Device& owner = device();
    if (!recorded) return;
    require_real();
    Context::require_outside_host_call();
    const Waiting waiting(*this);
    context->check(context->block_on([&, event = handle] { return owner.synchronize_event(event); }),
                   "synchronising an event");
  }
};

Ref owner_of(const Context& context) {
  context.require_open();
  return context.owner;
}

// A recycled handle still holds its last recording, so `recorded` decides whether the device is asked at all.
Ref make_event(const std::shared_ptr<Context>& context, unsigned flags) {
  Ref object = Box<Event>::make(hooks.event_type);
  Event& event = Box<Event>::of(object.get());
  event.context = context;
  event.flags = flags;
  context->check(flags == kUntimedEvent ? context->take_event(event.handle)
                                        : context->device().create_event(event.handle, flags),
                 "creating an event");
  return object;
}

unsigned flags_of(PyObject* options) {
  return is_given(options) ? static_cast<unsigned>(to_int(call(hooks.event_flags, options).get()))
                           : kUntimedEvent;
}

Ref record(PyObject* self, const std::array<PyObject*, 2>& arguments) {
  const auto [given, options] = arguments;
  const auto timeline = timeline_of(self);
  Ref object = is_given(given) ? Ref::borrow(given) : make_event(timeline->context, flags_of(options));
  Event& event = Box<Event>::checked(object.get(), "an Event");
  Device& device = event.device();
  if (event.context != timeline->context)
    raise_invalid_value("an event can only be recorded on a stream of its own device");
  event.context->check(
      event.enqueue([&](Handle handle) { return device.record_event(handle, timeline->handle); }),
      "recording an event");
  event.recorded = true;
  event.capture = timeline->capture() ? timeline->capture()->id : 0;
  return object;
}

// A stream that waits for captured work joins its capture. `enqueue` tells the device.
template <class Enqueue>
void wait_in_capture(const std::shared_ptr<Timeline>& waiter, Capture* awaited, Enqueue enqueue) {
  if (!awaited)
    raise_capture_error(
        "a stream that is being captured cannot wait for work outside its graph; wait before launching the "
        "graph");
  if (awaited->origin().context != waiter->context || (waiter->capture() && waiter->capture() != awaited))
    raise_capture_error("a stream cannot wait for the work of another capture");
  const bool joins = !waiter->capture();
  if (joins) Capture::settle(*waiter);
  waiter->context->check(enqueue(), "waiting in a capture");
  if (joins) awaited->admit(waiter);
}

Capture& capture_of(const Event& event) {
  const auto& captures = event.context->captures;
  const auto found = std::ranges::find(captures, event.capture, &Capture::id);
  if (found == captures.end())
    raise_capture_error("the event was recorded in a capture that has ended; record it again");
  return **found;
}

Ref wait(PyObject* self, Args arguments) {
  const auto timeline = timeline_of(self);
  Context& context = *timeline->context;
  if (!Box<Event>::holds(arguments[0])) {
    const auto awaited = timeline_of(arguments[0]);
    if (awaited->capture() || timeline->capture())
      wait_in_capture(timeline, awaited->capture(),
                      [&] { return context.order_by_event(awaited->handle, context, timeline->handle); });
    else
      awaited->context->check(awaited->context->order(awaited->handle, context, timeline->handle),
                              "waiting for a stream");
    return Ref::none();
  }
  Event& event = Box<Event>::of(arguments[0]);
  Device& device = event.device();
  if (event.recorded && (event.capture || timeline->capture()))
    wait_in_capture(timeline, event.capture ? &capture_of(event) : nullptr,
                    [&] { return device.await_event(timeline->handle, event.handle); });
  else if (device.is_host != context.device().is_host)
    event.synchronize();
  else if (event.recorded)
    context.check(
        event.enqueue([&](Handle handle) { return context.device().await_event(timeline->handle, handle); }),
        "waiting for an event");
  return Ref::none();
}

Ref synchronize_stream(PyObject* self, Args) {
  timeline_of(self)->synchronize();
  return Ref::none();
}

Ref close_stream(PyObject* self, Args) {
  Stream& stream = Box<Stream>::of(self);
  if (const auto timeline = std::exchange(stream.timeline, {})) {
    stream.closed_handle = timeline->handle;
    timeline->hand_over_held();
  }
  return Ref::none();
}

void destroy_stream(PyObject* self) {
  if (const auto& timeline = Box<Stream>::of(self).timeline) timeline->hand_over_held();
  Box<Stream>::destroy(self);
}

Ref describe_stream(PyObject* self, Args) {
  const auto timeline = timeline_of(self);
  unsigned flags = 0;
  int priority = 0;
  timeline->context->check(timeline->context->device().describe_stream(timeline->handle, flags, priority),
                           "querying a stream");
  return Ref::take(Py_BuildValue("Oi", flags & kNonBlockingStream ? Py_True : Py_False, priority));
}

Ref stream_context(PyObject* self, Args) { return owner_of(*timeline_of(self)->context); }

Ref make_default(PyObject* self, Args arguments) {
  Box<Stream>::of(self).default_handle = to_unsigned(arguments[0]);
  return Ref::none();
}

Ref stream_handle(Stream& stream) {
  return Ref::of_unsigned(stream.timeline ? stream.timeline->handle : stream.default_handle);
}

Ref first_handle(Stream& stream) {
  return stream.closed_handle ? Ref::of_unsigned(stream.closed_handle) : stream_handle(stream);
}

// Whether two streams may be on one device. A default stream of no particular device is on any.
Ref is_beside(PyObject* self, Args arguments) {
  const auto &one = Box<Stream>::of(self).timeline,
             &other = Box<Stream>::checked(arguments[0], "a Stream").timeline;
  return Ref::of_bool(!one || !other || one->context == other->context);
}

Ref create_event(PyObject* self, Args arguments) {
  return make_event(timeline_of(self)->context, flags_of(arguments[0]));
}

Ref synchronize_event(PyObject* self, Args) {
  Box<Event>::of(self).synchronize();
  return Ref::none();
}

Ref close_event(PyObject* self, Args) {
  Box<Event>::of(self).close();
  return Ref::none();
}

Ref elapsed_since(PyObject* self, Args arguments) {
  const Event &end = Box<Event>::of(self), &start = Box<Event>::checked(arguments[0], "an Event");
  start.device();
  if (start.context != end.context) raise_invalid_value("only events of the same device can be subtracted");
  float ms = 0;
  end.context->check(end.device().elapsed_ms(ms, start.handle, end.handle), "timing events");
  return Ref::take(PyFloat_FromDouble(ms));
}

Ref event_handle(Event& event) { return Ref::of_unsigned(event.handle); }
Ref event_flags(Event& event) { return Ref::of_unsigned(event.flags); }
Ref event_is_done(Event& event) { return Ref::of_bool(event.is_done()); }
Ref event_is_recorded(Event& event) { return Ref::of_bool(event.recorded); }
Ref event_context(Event& event) { return event.device(), owner_of(*event.context); }

const std::shared_ptr<Timeline>& stand_in_or(const std::shared_ptr<Timeline>& default_stream) {
  if (default_stream->context->captures.empty()) [[likely]]
    return default_stream;
  const auto& stand_in = stand_in_stream();
  return stand_in && stand_in->context == default_stream->context ? stand_in : default_stream;
}

}  // namespace

std::shared_ptr<Timeline> timeline_of(PyObject* object) {
  if (Context::host_calls) [[unlikely]]
    Context::require_outside_host_call();
  if (!Box<Stream>::holds(object)) [[unlikely]]
    return timeline_of(call(hooks.as_stream, object).get());
  const Stream& stream = Box<Stream>::of(object);
  if (stream.timeline) [[likely]] {
    stream.timeline->context->require_open();
    return stream.timeline->handle > kPerThreadStream ? stream.timeline : stand_in_or(stream.timeline);
  }
  if (!stream.default_handle)
    raise_cuore("InvalidValueError", "the stream is closed", kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE");
  return stand_in_or(Context::current().timeline(stream.default_handle));
}

std::shared_ptr<Timeline> default_timeline_of(const Context& context) {
  if (Context::host_calls) [[unlikely]]
    Context::require_outside_host_call();
  return stand_in_or(context.default_timeline());
}

void define_streams(PyObject* module) {
  static constexpr Keywords<2> kRecord{"record", {"event", "options"}, 0};
  static PyMethodDef stream_methods[] = {
      keyword_method<kRecord, record>("record($self, /, event=None, options=None)\n--\n\n"
                                      "Mark the end of the stream's present work with `event`, or a new one "
                                      "made with `options`, and return it."),
      method<synchronize_stream, 0>(
          "sync", "sync($self, /)\n--\n\nWait for the stream's work, and raise any fault in it."),
      method<is_beside, 1>("_is_beside"),
      method<wait, 1>("_wait"),
      method<close_stream, 0>("_close"),
      method<describe_stream, 0>("_describe"),
      method<stream_context, 0>("_context"),
      method<make_default, 1>("_make_default"),
      method<create_event, 1>("_create_event"),
      {}};
  static PyGetSetDef stream_properties[] = {
      property<Stream, stream_handle>("handle", "The CUstream, or 0 once closed."),
      property<Stream, first_handle>("_first_handle"),
      {}};
  Box<Stream>::define(module, "cuore._native.Stream",
                      {{Py_tp_methods, stream_methods}, {Py_tp_getset, stream_properties}});
  Box<Stream>::type->tp_dealloc = destroy_stream;

  static PyMethodDef event_methods[] = {
      method<synchronize_event, 0>("sync",
                                   "sync($self, /)\n--\n\nWait for the work that came before the event."),
      method<close_event, 0>("close",
                             "close($self, /)\n--\n\nDestroy the event. Streams that wait for it still do."),
      method<elapsed_since, 1>("_elapsed_since"),
      {}};
  static PyGetSetDef event_properties[] = {
      property<Event, event_handle>("handle", "The CUevent, or 0 once closed."),
      property<Event, event_is_done>("is_done", "Whether the work that came before the event has ended."),
      property<Event, event_context>("context", "The context that the event belongs to."),
      property<Event, event_flags>("_flags"),
      property<Event, event_is_recorded>("_is_recorded"),
      {}};
  Box<Event>::define(module, "cuore._native.Event",
                     {{Py_tp_methods, event_methods}, {Py_tp_getset, event_properties}});
}

}  // namespace cuore
