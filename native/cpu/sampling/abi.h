// The contract between generated code, the sampler and the CPU backend, which writes the descriptors.
// cuore/simt/sampling_abi.py mirrors it, and a test compares the two through python/cpu/abi.cpp.
//
// A texture's format and modes are known only at run time, so kernels share one sampler, which is built with
// the extension. A surface needs none: its instructions become plain loads and stores.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cuore::sampling {

inline constexpr std::uint64_t kTextureTag = 0x5445'5854'5552'4531, kSurfaceTag = 0x5355'5246'4143'4531;
inline constexpr unsigned kMostLevels = 18, kMostTaps = 320;

// Of a texture.
enum class Trait : std::uint32_t {
  Normalized = 1,  // coordinates run from 0 to 1
  Linear = 2,
  LinearLevels = 4,
  UnitRange = 8,  // integers are read as floats in [0, 1] or [-1, 1]
  Srgb = 16,
  Seamless = 32,
  Layered = 64,
  Mipmapped = 128,
  Buffer = 256,  // linear memory
  Cube = 512,
};

// Of an instruction.
enum class Request : std::uint32_t {
  Cube = 1,
  Layered = 2,
  WholeCoordinates = 4,
  Level = 8,
  Gradients = 16,
  Offsets = 32,
  Gather = 64,
};

// The rows of `Fetch::rows`. Gradients and offsets take three each, and the result four.
enum class Operand : std::uint32_t {
  X = 0,
  Y = 1,
  Z = 2,
  Layer = 3,
  Level = 4,
  Across = 5,
  Down = 8,
  Offset = 11,
  Result = 14,
  Rows = 18
};

// One instruction of one warp.
struct Fetch {
  std::int32_t* rows;  // 32 words each, aligned to 64. Only the results of `lanes` are written.
  // For a tool, or else null: a row for each of `taps` reads, with each lane's texel index or -1.
  std::int32_t* trace;
  std::uint32_t lanes, dimensions, request;
  std::uint32_t component;  // of a gather
  std::uint32_t taps;       // set along with `trace`
};

struct Descriptor {
  std::uint64_t tag;  // 0 once it is destroyed
  void (*sample)(const Descriptor*, Fetch*);
  const std::byte* texels;
  std::uint64_t reach;  // the bytes from there to the end of the allocation
  // Of level 0. An extent that it lacks is 1, and `layers` counts each face of a cubemap.
  std::uint32_t dimensions, width, height, depth, layers;
  std::uint32_t row_bytes, pitch_bytes, slices;  // for a surface; its slices are its depth or its layers
  std::uint32_t format;                          // a CUarray_format
  std::uint32_t channels, texel_bytes, traits, levels, anisotropy;
  float level_bias, min_level, max_level;
  std::uint32_t address_mode[3];  // each a CUaddress_mode
  std::uint32_t border[4];
  std::int32_t level_start[kMostLevels], level_pitch[kMostLevels];  // in texels
  std::uint32_t answers[3];  // the width, height and depth that `txq` or `suq` gives
};

}  // namespace cuore::sampling
