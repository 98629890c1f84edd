// The observer behind `cuore.trace`. It logs what one thread does in each launch, for cuore/tools/tracer.py.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace cuore::tools {

struct TraceRequest {
  std::array<std::uint32_t, 3> block, thread;
  std::uint64_t most_events;  // in one launch
};

void start_tracing(const TraceRequest& request, const std::string& log);
void stop_tracing();

}  // namespace cuore::tools
