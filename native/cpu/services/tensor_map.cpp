// Copies a box of a tensor to or from shared memory: the PTX manual's "Tensors".
#include "cpu/services/tensor_map.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <new>
#include <type_traits>

#include "cpu/services/known_memory.h"
#include "cpu/services/services.h"

namespace cuore::cpu::execution {
namespace {

constexpr std::int64_t kPiece = 16, kMapAlignment = 64, kBoxAlignment = 128, kMostBoxBytes = 256 << 10;
constexpr std::uint8_t kElementBytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4};
constexpr std::uint16_t kNanFill = 0x7ff7;  // in each 16 bits of an element

// A dimension along which rows are visited. At `end` the position goes back to `restart`, and the next axis
// moves on. The tensor is read `offset` further on.
struct Axis {
  std::int64_t position, restart, end, step, offset;
  std::uint64_t size, stride;
};

// The bytes from `begin` to `end` of a row lie inside the tensor.
struct Row {
  std::uintptr_t start;
  std::int64_t begin, end;
};

// Visits the rows of a box in the order in which they lie in shared memory. A row is a stretch of dimension
// 0, or in an interleaved tensor one slice of channels.
class Walk {
 public:
  explicit Walk(const TensorCopy& copy) : shared_address_(copy.shared_address) {
    const TensorMap& map = copy.map;
    const std::int64_t element = kElementBytes[static_cast<int>(map.type)];
    if (map.interleave) {
      row_bytes = pitch = inside_end_ = std::int64_t{8} << map.interleave;
    } else {
      row_bytes = map.box[0] * element;
      pitch = map.swizzle ? std::int64_t{16} << map.swizzle : row_bytes;
      first_byte = copy.coordinates[0] * element;
      inside_begin_ = std::clamp<std::int64_t>(-first_byte, 0, row_bytes);
      inside_end_ = std::clamp(size_of(map, 0) * element - first_byte, inside_begin_, row_bytes);
    }
    origin_ = map.address + static_cast<std::uint64_t>(first_byte);
    swizzle_mask_ = ((1u << map.swizzle) - 1) << 4;
    map.is_im2col ? add_im2col_axes(copy) : add_tiled_axes(copy);
  }

  Row row() const {
    std::uintptr_t start = origin_;
    for (unsigned index = 0; index < axis_count_; ++index) {
      const Axis& axis = axes_[index];
      const auto at = static_cast<std::uint64_t>(axis.position + axis.offset);
      if (at >= axis.size) return {0, 0, 0};
      start += at * axis.stride;
    }
    // A store writes whole pieces, also past the end of a row.
    const std::int64_t whole = (inside_end_ + kPiece - 1) / kPiece * kPiece;
    return {start, inside_begin_, start + whole <= store_limit ? whole : inside_end_};
  }

  void next_row() {
    row_offset_ += static_cast<std::uint32_t>(pitch);
    for (unsigned index = 0; index < axis_count_; ++index) {
      Axis& axis = axes_[index];
      if ((axis.position += axis.step) < axis.end) break;
      axis.position = axis.restart;
    }
  }

  // Where the row's piece at byte `at` lies in the box. A swizzle depends on the address, not on the offset.
  std::uint32_t place(std::int64_t at) const {
    const std::uint32_t address = shared_address_ + row_offset_ + static_cast<std::uint32_t>(at);
    return (address ^ (address >> 3 & swizzle_mask_)) - shared_address_;
  }

  std::int64_t rows = 1, row_bytes, pitch, first_byte = 0;
  bool starts_outside = false;     // of im2col's bounding box
  std::uintptr_t store_limit = 0;  // see `limit_of_stores`
  std::int64_t next_piece = 0;     // in the row, for `TensorStep::Next`

 private:
  static std::int64_t size_of(const TensorMap& map, unsigned dimension) {
    return std::int64_t{map.sizes[dimension] - 1} + 1;
  }

  // An axis that starts at the instruction's coordinate and never ends.
  Axis& add_axis(const TensorCopy& copy, unsigned dimension) {
    const TensorMap& map = copy.map;
    const std::int64_t start = copy.coordinates[dimension];
    return axes_[axis_count_++] = {
               start,
               start,
               std::numeric_limits<std::int64_t>::max(),
               map.steps[dimension],
               0,
               static_cast<std::uint64_t>(size_of(map, dimension)),
               dimension ? map.strides[dimension - 1] : static_cast<std::uint64_t>(row_bytes)};
  }

  // An interleaved box is one slice of channels deep, whatever the map says.
  void add_tiled_axes(const TensorCopy& copy) {
    for (unsigned dimension = copy.map.interleave ? 0 : 1; dimension < copy.rank; ++dimension) {
      Axis& axis = add_axis(copy, dimension);
      const std::int64_t side =
          copy.map.interleave && dimension + 2 == copy.rank ? 1 : copy.map.box[dimension];
      axis.end = axis.position + side;
      rows *= (side + axis.step - 1) / axis.step;
    }
  }

  // The filter's base moves through the bounding box, and on into the next image. The dimensions are
  // channels, space and images, or if interleaved, space, slices of channels and images.
  void add_im2col_axes(const TensorCopy& copy) {
    const TensorMap& map = copy.map;
    for (unsigned index = 0; index + 2 < copy.rank; ++index) {
      Axis& axis = add_axis(copy, map.interleave ? index : index + 1);
      axis.restart = map.lower[index];
      axis.end = static_cast<std::int64_t>(axis.size) + map.upper[index];
      axis.offset = copy.offsets[index];
      starts_outside |= axis.position < axis.restart || axis.position >= axis.end;
    }
    add_axis(copy, copy.rank - 1);
    if (map.interleave) add_axis(copy, copy.rank - 2);
    rows = map.box[1];
  }

  Axis axes_[kMostRank];
  unsigned axis_count_ = 0;
  std::uintptr_t origin_;
  std::int64_t inside_begin_ = 0, inside_end_;
  std::uint32_t shared_address_, row_offset_ = 0, swizzle_mask_;
};
static_assert(sizeof(Walk) <= sizeof TensorCopy::state && std::is_trivially_destructible_v<Walk>);

// What is wrong with the map for this instruction, or null. A kernel can write any bytes to a map.
const char* defect_of_map(const TensorCopy& copy) {
  const TensorMap& map = copy.map;
  if (map.last_dimension >= kMostRank || map.type > ElementType::TF32Ftz || map.interleave > 2 ||
      map.swizzle > 3 || map.box[0] == 0)
    return "these bytes are no tensor map";
  if (map.last_dimension + 1u != copy.rank) return "the instruction has another rank than the tensor map";
  if (map.is_im2col != copy.is_im2col)
    return "one of the instruction and the tensor map is im2col, and one tiled";
  if (!(copy.types >> static_cast<int>(map.type) & 1))
    return "this reduction does not take the tensor's type";
  for (unsigned dimension = 0; dimension < copy.rank; ++dimension) {
    if (!map.is_im2col && map.box[dimension] - 1u >= 256) return "a side of the box is not from 1 to 256";
    if (map.steps[dimension] - 1u >= 8) return "an element stride is not from 1 to 8";
    if (dimension && map.strides[dimension - 1] % kPiece) return "a stride is no multiple of 16 bytes";
    if (copy.stores && !map.is_im2col && copy.coordinates[dimension] < 0)
      return "a store cannot start at a negative coordinate";
  }
  return map.address % kPiece ? "the tensor's address is no multiple of 16" : nullptr;
}

const char* defect_of_box(const Walk& walk) {
  if (walk.starts_outside) return "the filter's base lies outside the bounding box";
  if (walk.row_bytes % kPiece) return "the box's rows are no multiple of 16 bytes";
  if (walk.row_bytes > walk.pitch) return "the box's rows are wider than its swizzle";
  if (walk.rows * walk.pitch > kMostBoxBytes) return "the box is larger than shared memory";
  return walk.first_byte % kPiece ? "the innermost coordinate is no multiple of 16 bytes" : nullptr;
}

// To the nearest, and on a tie to the even one.
std::uint32_t round_to_tf32(std::uint32_t bits) {
  constexpr std::uint32_t kExponent = 0x7f800000, kMagnitude = 0x7fffffff, kDropped = 0x1fff;
  return ((bits & kMagnitude) > kExponent ? kMagnitude : bits + kDropped / 2 + (bits >> 13 & 1)) & ~kDropped;
}

// It may be left by a long jump at any point, so it owns nothing.
class Mover {
 public:
  Mover(Block& block, std::uint32_t site, std::uint32_t thread, TensorCopy& copy)
      : block_(block), site_(site), thread_(thread), copy_(copy) {}

  void begin() const {
    require_map_in_device_memory();
    require_aligned(copy_.map_address, kMapAlignment, "the tensor map");
    require_aligned(copy_.shared_address, kBoxAlignment, "the box in shared memory");
    refuse(defect_of_map(copy_));
    Walk& walk = *new (copy_.state) Walk(copy_);
    refuse(defect_of_box(walk));
    if (copy_.stores && !copy_.map.interleave) walk.store_limit = limit_of_stores();
    copy_.moved_bytes = static_cast<std::uint32_t>(walk.rows * walk.row_bytes);
    const std::int64_t span = copy_.map.swizzle ? std::int64_t{16} << copy_.map.swizzle : kPiece;
    copy_.shared_bytes = static_cast<std::uint32_t>((walk.rows * walk.pitch + span - 1) / span * span);
    copy_.element_bytes = kElementBytes[static_cast<int>(copy_.map.type)];
  }

  void move_all() const {
    Walk walk = saved_walk();
    std::byte* const box = copy_.shared;
    const bool stores = copy_.stores, is_plain = stores || !is_tf32();
    for (std::int64_t index = 0; index < walk.rows; ++index, walk.next_row()) {
      const Row row = walk.row();
      auto* const global = reinterpret_cast<std::byte*>(row.start);
      if (stores) guard(row.start + row.begin, row.start + row.end);
      if (!is_plain || row.end - row.begin != walk.row_bytes) {
        for (std::int64_t at = 0; at < walk.row_bytes; at += kPiece)
          move_piece(box + walk.place(at), global + at, inside(row, at));
      } else if (stores) {
        for (std::int64_t at = 0; at < row.end; at += kPiece)
          std::memcpy(global + at, box + walk.place(at), kPiece);
      } else {
        for (std::int64_t at = 0; at < row.end; at += kPiece)
          std::memcpy(box + walk.place(at), global + at, kPiece);
      }
    }
  }

  void next() const {
    Walk& walk = saved_walk();
    const Row row = walk.row();
    copy_.global = reinterpret_cast<std::byte*>(row.start + walk.next_piece);
    copy_.piece_offset = walk.place(walk.next_piece);
    copy_.piece_bytes = static_cast<std::uint32_t>(inside(row, walk.next_piece));
    if ((walk.next_piece += kPiece) < walk.row_bytes) return;
    walk.next_piece = 0;
    walk.next_row();
  }

  void move_piece(std::byte* shared, std::byte* global, std::size_t bytes) const {
    if (copy_.stores) {
      if (bytes) std::memcpy(global, shared, bytes);
      return;
    }
    std::uint32_t words[kPiece / 4];
    std::ranges::fill(words, copy_.map.fills_nan ? kNanFill * 0x10001u : 0);
    if (bytes) std::memcpy(words, global, bytes);
    for (std::size_t index = 0; is_tf32() && index < bytes / 4; ++index)
      words[index] = round_to_tf32(words[index]);
    std::memcpy(shared, words, kPiece);
  }

 private:
  Walk& saved_walk() const { return *std::launder(reinterpret_cast<Walk*>(copy_.state)); }
  bool is_tf32() const { return copy_.map.type >= ElementType::TF32; }

  // A tensor starts on a piece's boundary, so only its end can cut a piece short.
  static std::size_t inside(Row row, std::int64_t at) {
    return at < row.begin ? 0 : static_cast<std::size_t>(std::clamp<std::int64_t>(row.end - at, 0, kPiece));
  }

  // A GPU's last piece may overrun the tensor, harmlessly, as its allocations are padded. Here it does so
  // only into memory that the device knows.
  std::uintptr_t limit_of_stores() const {
    const TensorMap& map = copy_.map;
    std::uintptr_t end =
        map.address + (std::uint64_t{map.sizes[0] - 1} + 1) * kElementBytes[static_cast<int>(map.type)];
    for (unsigned dimension = 1; dimension < copy_.rank; ++dimension)
      end += (map.sizes[dimension] - 1) * map.strides[dimension - 1];
    if (const std::uintptr_t last = end - end % kPiece; last != end)
      serve(&block_, [&](Block&) { end = find_known_memory(last, kPiece) ? last + kPiece : end; });
    return end;
  }

  // The compiler copies a parameter that is not `__grid_constant__` to local memory, once its address is
  // taken.
  void require_map_in_device_memory() const {
    const auto holds = [&](const std::byte* start, std::size_t size) {
      return copy_.map_address - reinterpret_cast<std::uintptr_t>(start) < size;
    };
    if (!holds(block_.local, block_.local_bytes()) && !holds(block_.shared, block_.shared_bytes)) return;
    serve(&block_, [&](Block& block) {
      throw Fault{.kind = FaultKind::IllegalAddress,
                  .cause = "private-tensor-map",
                  .place = block.place(thread_, site_)};
    });
  }

  // The store guard, as generated code applies it.
  void guard(std::uintptr_t begin, std::uintptr_t end) const {
    const Guard& known = block_.guards[site_];
    for (; begin < end; begin = known.begin + known.size) {
      if (begin - known.begin < known.size) continue;
      block_.addresses[thread_ % kWarpSize] = begin;
      block_.services.access(&block_, site_, thread_ / kWarpSize, 1u << thread_ % kWarpSize);
    }
  }

  void require_aligned(std::uintptr_t address, std::uint32_t alignment, const char* what) const {
    if (address % alignment == 0) return;
    serve(&block_, [&](Block& block) {
      throw Fault{FaultKind::MisalignedAddress, "misaligned-tensor-copy", address, what, alignment, {},
                  block.place(thread_, site_)};
    });
  }

  void refuse(const char* defect) const {
    if (!defect) return;
    serve(&block_, [&](Block& block) {
      throw Fault{.kind = FaultKind::IllegalInstruction,
                  .cause = "bad-tensor-copy",
                  .address = copy_.map_address,
                  .text = defect,
                  .place = block.place(thread_, site_)};
    });
  }

  Block& block_;
  const std::uint32_t site_, thread_;
  TensorCopy& copy_;
};

}  // namespace

void copy_tensor(Context* context, std::uint32_t site, std::uint32_t thread, TensorCopy* copy,
                 TensorStep step) {
  const Mover mover(*static_cast<Block*>(context), site, thread, *copy);
  switch (step) {
    case TensorStep::Begin:
      return mover.begin();
    case TensorStep::MoveAll:
      return mover.move_all();
    case TensorStep::Next:
      return mover.next();
    case TensorStep::MovePiece:
      return mover.move_piece(copy->shared, copy->global, copy->piece_bytes);
  }
}

}  // namespace cuore::cpu::execution
