// The record behind `cuore.profiler.trace`: a pair of timed events around each piece of work.
#pragma once

#include "python/objects/context.h"

namespace cuore {

// Traces the work that `stream` is given during this object's life. With no trace running it costs one test.
class Traced {
 public:
  // `describe` returns a new reference to (kind, name, details). It is called only while a trace runs.
  template <class Describe>
  Traced(StreamState& stream, Describe describe) {
    if (running_) [[unlikely]]
      begin(stream, Ref::take(describe()));
  }
  // A copy or a fill.
  Traced(StreamState& stream, const char* kind, std::size_t bytes)
      : Traced(stream, [=] {
          return Py_BuildValue("ss{s:n}", kind, kind, "bytes", static_cast<Py_ssize_t>(bytes));
        }) {}
  Traced(const Traced&) = delete;
  ~Traced() {
    if (span_) [[unlikely]]
      end();
  }

  static Ref start(PyObject*, Args);
  static Ref stop(PyObject*, Args);

  struct Span;

 private:
  void begin(StreamState& stream, Ref description);
  void end();

  static inline bool running_ = false;
  Span* span_ = nullptr;  // owned; a plain pointer keeps the untraced path free of a destructor call
};

void define_tracing(PyObject* module);

}  // namespace cuore
