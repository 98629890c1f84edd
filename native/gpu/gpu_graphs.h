// A GPU's graphs, which are the driver's own.
#pragma once

#include "gpu/driver.h"
#include "graph_device.h"

namespace cuore::gpu {

std::unique_ptr<GraphDevice> make_graphs(const Driver& driver, Handle context, int ordinal);

}  // namespace cuore::gpu
