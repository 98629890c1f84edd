#include "check/access.h"

#include <cstring>

namespace cuore::check {
namespace {

using cpu::kWarpSize;
using Kind = Object::Kind;

template <class Call>
void with_size(std::size_t size, Call call) {
  switch (size) {
    case 1:
      return call(std::integral_constant<std::size_t, 1>());
    case 2:
      return call(std::integral_constant<std::size_t, 2>());
    case 4:
      return call(std::integral_constant<std::size_t, 4>());
    case 8:
      return call(std::integral_constant<std::size_t, 8>());
    case 16:
      return call(std::integral_constant<std::size_t, 16>());
    default:
      return call(size);
  }
}

}  // namespace

std::uint64_t Access::origin(unsigned lane) const {
  const auto* const origins = reinterpret_cast<const std::uint64_t*>(block_.data + kOriginsOffset);
  return origins[site_.flags & Site::kOriginVaries ? lane : 0];
}

Object Access::object_of(unsigned lane) const {
  return team_.bounds_.of_access(block_, site_, first_thread_ + lane, origin(lane), addresses_[lane]);
}

void Access::blame(const char* kind, const char* cause, unsigned lane, Party other) const {
  report({kind, cause, {&operation_, in_lane(stamp_, lane)}, other},
         [&] { return Bounds::describe(block_, object_of(lane), origin(lane), addresses_[lane]); });
}

Lanes Access::run(Lanes lanes) {
  running_ = lanes;
  if (site_.event == Event::AtomicDone) return finish_atomic(lanes), lanes;
  const unsigned first = first_lane(lanes);
  const auto* const origins = reinterpret_cast<const std::uint64_t*>(block_.data + kOriginsOffset);
  if (site_.flags & Site::kOriginVaries && lanes & ~lanes_like(origins, origin(first), 0))
    return run_one_by_one(lanes);
  const Object* const known = team_.bounds_.of_origin(block_, origin(first));
  return (known && run_together(*known, lanes)) || run_together(object_of(first), lanes)
             ? lanes
             : run_one_by_one(lanes);
}

bool Access::run_together(const Object object, Lanes lanes) {
  if (!object.holds(object.range.begin, site_.size) || object.is_freed ||
      (object.is_read_only && site_.writes()))
    return false;
  const Survey found = survey(addresses_, site_.size, object.range);
  if (found.refused & lanes) return false;
  continued_ = found.continued & lanes << 1;
  kernel_moves_ = site_.flags & Site::kOwnLoad;
  run_in(object, lanes);
  return true;
}

Lanes Access::run_one_by_one(Lanes lanes) {
  Lanes admitted = 0;
  for_each_lane(lanes, [&](unsigned lane) {
    const Object object = object_of(lane);
    if (object.is_freed)
      blame("use-after-free", "freed", lane);
    else if (!object.holds(addresses_[lane], site_.size))
      blame("out-of-bounds", "outside", lane);
    else if (addresses_[lane] % site_.size != 0)
      blame("misaligned", "misaligned", lane);
    else if (object.is_read_only && site_.writes())
      blame("out-of-bounds", "read-only", lane);
    else
      admitted |= 1u << lane;
    if (admitted >> lane & 1)
      run_in(object, 1u << lane);
    else if (site_.event == Event::Load)
      std::memset(value(site_.flags & Site::kScalar ? 0 : lane), 0, site_.size);
  });
  return admitted;
}

template <class Visit>
void Access::for_each_group(bool is_shared, bool is_poisoned, Lanes lanes, Visit visit) {
  const auto horizon =
      ordering_.horizon(warp_, is_shared ? stamp_of(ordering_.serial(0)) : team_.launch_.activity.floor());
  while (lanes != 0) {
    const std::uintptr_t address = addresses_[first_lane(lanes)];
    const bool is_one_stretch =
        is_one_row(lanes) && (addresses_[std::bit_width(lanes) - 1] ^ address) < kPageBytes;
    const Lanes group =
        is_one_stretch || site_.flags & Site::kScalar ? lanes : lanes & lanes_like(addresses_, address, 12);
    lanes &= ~group;
    if (is_shared) {
      visit(Group{team_.shared_page(address), group, true, false, horizon});
    } else {
      Page& page = global_page(address);
      const std::lock_guard lock(page);
      visit(Group{page, group, false, is_poisoned, horizon});
    }
  }
}

void Access::run_in(const Object& object, Lanes lanes) {
  if (site_.event == Event::Atomic && !team_.has_progressed_)
    for_each_lane(lanes, [&](unsigned lane) {
      std::memcpy(team_.before_atomic_ + lane * site_.size, memory(lane), site_.size);
    });
  const bool is_shared = object.kind == Kind::Shared;
  if (!is_shared && object.kind != Kind::Global) return move(lanes);
  if (is_shared && team_.may_defer_ && site_.writes()) team_.enter_deferred_reads();
  for_each_group(is_shared, object.is_poisoned, lanes, [&](const Group& group) { judge(group); });
}

void Access::enter(TeamChecker& team, Stamp stamp, Lanes lanes,
                   const std::array<std::uint32_t, kWarpSize>& offsets) {
  const unsigned warp = warp_of(stamp) - team.ordering_.serial(0);
  std::uint64_t addresses[kWarpSize + 1] = {};
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    addresses[lane] = team.first_shared_page_ * kPageBytes + offsets[lane];
  Access read(team, team.blocks_[0], site_of(stamp), warp, warp);
  read.addresses_ = addresses;
  read.stamp_ = stamp;
  read.kernel_moves_ = true;
  read.continued_ = survey(addresses, read.site_.size, {0, ~std::uintptr_t{0}}).continued & lanes << 1;
  read.for_each_group(true, false, lanes, [&](const Group& group) { read.judge(group); });
}

void Access::move(Lanes lanes) const {
  if (kernel_moves_ || site_.event == Event::Atomic || site_.flags & Site::kInPlace) return;
  const bool loads = site_.event == Event::Load;
  if (is_one_row(lanes) && !(site_.flags & Site::kScalar)) {
    const unsigned first = first_lane(lanes);
    const std::size_t bytes = row_length(lanes) * site_.size;
    std::memcpy(loads ? value(first) : memory(first), loads ? memory(first) : value(first), bytes);
    return;
  }
  with_size(site_.size, [&, data = block_.data, addresses = addresses_](auto size) {
    const auto at = [&](unsigned lane) { return reinterpret_cast<std::byte*>(addresses[lane]); };
    if (!loads)
      for_each_lane(lanes, [&](unsigned lane) { std::memcpy(at(lane), data + lane * size, size); });
    else if (site_.flags & Site::kScalar)
      std::memcpy(data, at(first_lane(lanes)), size);
    else
      for_each_lane(lanes, [&](unsigned lane) { std::memcpy(data + lane * size, at(lane), size); });
  });
}

void Access::finish_atomic(Lanes lanes) {
  const bool reads =
      site_.flags & Site::kReturns || site_.order == Order::Acquire || site_.order == Order::AcquireRelease;
  if (!reads && team_.has_progressed_) return;
  const std::uintptr_t shared_bytes = team_.blocks_.size() * block_.shared_stride;
  Lanes shared = 0;
  for_each_lane(lanes, [&](unsigned lane) {
    shared |= Lanes{addresses_[lane] - reinterpret_cast<std::uintptr_t>(block_.cluster_shared) < shared_bytes}
              << lane;
    if (!team_.has_progressed_)
      team_.has_progressed_ =
          std::memcmp(team_.before_atomic_ + lane * site_.size, memory(lane), site_.size) != 0;
  });
  if (!reads) return;
  const auto visit = [&](const Group& group) { receive(group); };
  for_each_group(true, false, shared, visit);
  for_each_group(false, false, lanes & ~shared, visit);
}

}  // namespace cuore::check
