// The CPU device's tensor maps, and what generated code asks of them. cuore/simt/tensor_map.py mirrors this.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/abi.h"

namespace cuore::cpu {

inline constexpr unsigned kMostRank = 5;

// Numbered as `tensormap.replace` numbers them.
enum class ElementType : std::uint8_t {
  U8,
  U16,
  U32,
  S32,
  U64,
  S64,
  F16,
  F32,
  F32Ftz,
  F64,
  BF16,
  TF32,
  TF32Ftz
};

// Dimension 0 is the innermost. There is no signature, since kernels build maps field by field from zeros.
struct TensorMap {
  std::uint64_t address;
  std::uint64_t unused;                  // libraries clear a bit here, to work around a fault of old drivers
  std::uint64_t strides[kMostRank - 1];  // in bytes, from dimension 1 on
  std::uint32_t sizes[kMostRank];        // 0 stands for 2^32
  std::uint16_t box[kMostRank];          // for im2col: the channels of a pixel, and the pixels of a column
  std::int16_t lower[kMostRank - 2], upper[kMostRank - 2];
  std::uint8_t steps[kMostRank];
  std::uint8_t last_dimension;
  ElementType type;
  std::uint8_t interleave, swizzle, fills_nan, is_im2col;
  std::uint8_t padding[27];
};
static_assert(sizeof(TensorMap) == 128);

// One thread's `cp.async.bulk.tensor`. It is served in steps: `Begin`, and then either `MoveAll`, or `Next`
// for each piece of up to 16 bytes in turn. Pieces are for tools and for reductions.
struct TensorCopy {
  TensorMap map;
  std::uint64_t map_address;
  std::byte* shared;  // the box for `MoveAll`, and the piece for `MovePiece`
  std::byte* global;  // set by `Next`
  std::uint32_t shared_address;
  std::int32_t coordinates[kMostRank];
  std::uint32_t offsets[kMostRank - 2];
  std::uint32_t rank, is_im2col, stores;
  std::uint32_t types;  // a bit for each `ElementType` that the instruction takes

  // Set by `Begin`. With a swizzle, narrow rows are padded, so a box may span more than it moves.
  std::uint32_t moved_bytes, shared_bytes, element_bytes;
  // Set by `Next`: the piece's place in the box, and how many of its bytes lie inside the tensor.
  std::uint32_t piece_offset, piece_bytes;

  alignas(64) std::byte state[512];  // the service's own
};
static_assert(offsetof(TensorCopy, state) == 256);

namespace execution {

// It runs as a part of the kernel, so a wild address in a map is a fault like that of any load.
void copy_tensor(Context* context, std::uint32_t site, std::uint32_t thread, TensorCopy* copy,
                 TensorStep step);

}  // namespace execution
}  // namespace cuore::cpu
