// The native halves of `Stream` and `Event`.
#pragma once

#include "python/objects/context.h"

namespace cuore {

struct Stream {
  std::shared_ptr<StreamState> state;  // null once closed, and for a default stream of no particular device
  Handle default_handle = 0;           // which default stream, on the device that is current at each use
  Handle closed_handle = 0;            // what the handle was, so that closing does not change the hash
};

// The open stream that `object` stands for: a Stream, or anything with `__cuda_stream__`.
std::shared_ptr<StreamState> stream_of(PyObject* object);
// Where work that names no stream goes: the legacy stream, or what `cuore.capture` has put in its place.
std::shared_ptr<StreamState> default_stream_of(const Context& context);

// Keeps an Event's handle valid, even once it is closed, for a graph of `context`.
std::shared_ptr<void> share_event(PyObject* event, const Context& context);
// A graph that records the Event has been launched.
void note_recorded(PyObject* event);

void define_streams(PyObject* module);

}  // namespace cuore
