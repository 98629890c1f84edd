// Compiles only if the declarations of native/gpu/driver.h agree with NVIDIA's cuda.h.
#include "gpu/driver.h"
// cuda.h comes second, since its macros rename functions.
#include <cuda.h>

#include <cstddef>
#include <type_traits>

using namespace cuore;
using namespace cuore::gpu;

// Handles are integers here and pointers there, so parameters are compared by how they are passed.
template <class... Ours, class... Theirs>
constexpr bool passed_alike(Status (*)(Ours...), CUresult (*)(Theirs...)) {
  return ((sizeof(Ours) == sizeof(Theirs) &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>) &&
          ...);
}

#define COMPARE(name, ...) \
  static_assert(passed_alike(static_cast<Status (*)(__VA_ARGS__)>(nullptr), decltype(&::name){}), #name);
CUORE_DRIVER_FUNCTIONS(COMPARE)

static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(+LaunchAttribute::kCooperative == CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
static_assert(+LaunchAttribute::kCluster == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
static_assert(+LaunchAttribute::kClusterPolicy == CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE);
static_assert(+LaunchAttribute::kProgrammaticSerialization ==
              CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(+LaunchAttribute::kPriority == CU_LAUNCH_ATTRIBUTE_PRIORITY);

static_assert(sizeof(LaunchConfig) == sizeof(CUlaunchConfig));
static_assert(offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));

static_assert(kMemoryTypeAttribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
static_assert(kDevicePointerAttribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
static_assert(kRelaxedCapture == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kPortableMappedHostMemory == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
static_assert(kAttachToAllStreams == CU_MEM_ATTACH_GLOBAL);
