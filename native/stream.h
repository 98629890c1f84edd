// The native halves of `Stream` and `Event`.
#pragma once

#include "context.h"

namespace cuore {

struct Stream {
  std::shared_ptr<Timeline> timeline;  // null once closed, and for a default stream of no particular device
  Handle default_handle = 0;           // which default stream, on the device that is current at each use
  Handle closed_handle = 0;            // what the handle was, so that closing does not change the hash
};

// The open stream that `object` stands for: a Stream, or anything with `__cuda_stream__`.
std::shared_ptr<Timeline> timeline_of(PyObject* object);
// Where work that names no stream goes: the legacy stream, or what `cuore.capture` has put in its place.
std::shared_ptr<Timeline> default_timeline_of(const Context& context);

void define_streams(PyObject* module);

}  // namespace cuore
