// NVRTC has no standard library, so namespace std gets the contents of libcu++'s cuda::std.
#pragma once
#include <cuda/std/version>
namespace cuda { namespace std {} }
namespace std { using namespace ::cuda::std; }

#ifdef CUORE_SEPARATE_NUMERIC_LIMITS
// For a program that specialises both std::numeric_limits and cuda::std::numeric_limits for one type.
#include <cuda/std/limits>
namespace std { template <class T> struct numeric_limits : ::cuda::std::numeric_limits<T> {}; }
#endif
