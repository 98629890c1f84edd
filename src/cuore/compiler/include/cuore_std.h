// NVRTC has no standard library. The headers in this folder stand in for it, from libcu++ where that has the
// same thing, and from what NVRTC declares by itself otherwise.
#pragma once
#include <cuda/std/version>
namespace cuda { namespace std {} }
namespace std { using namespace ::cuda::std; }
