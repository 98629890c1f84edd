#include "check/access.h"

#include <cstring>

#include "check/wide.h"

namespace cuore::check {
namespace {

using cpu::kWarpSize;
using Kind = Object::Kind;

constexpr std::size_t kMostDeferred = 1 << 13;

struct Survey {
  std::uint64_t lowest, highest, bits, off_row;
};

// Lanes that are not running count as the first that is.
CUORE_WIDE Survey survey(const std::uint64_t* addresses, Lanes lanes, std::uint64_t size) {
  const std::uint64_t first = addresses[first_lane(lanes)], start = first - first_lane(lanes) * size;
  const int shift = std::countr_zero(size);
  Survey found{first, first, 0, 0};
  for (std::uint64_t lane = 0; lane < kWarpSize; ++lane) {
    const std::uint64_t runs = -(std::uint64_t{lanes} >> lane & 1);
    const std::uint64_t address = (addresses[lane] & runs) | (first & ~runs);
    found.lowest = std::min(found.lowest, address);
    found.highest = std::max(found.highest, address);
    found.bits |= address;
    found.off_row |= (address ^ (start + (lane << shift))) & runs;
  }
  return found;
}

CUORE_WIDE Lanes lanes_like(const std::uint64_t* words, std::uint64_t model, unsigned ignored_bits) {
  std::uint64_t lanes = 0;
  for (std::uint64_t lane = 0; lane < kWarpSize; ++lane)
    lanes |= std::uint64_t{(words[lane] ^ model) >> ignored_bits == 0} << lane;
  return static_cast<Lanes>(lanes);
}

CUORE_WIDE void narrow(std::uint32_t* __restrict offsets, const std::uint64_t* addresses, std::uint64_t base) {
  for (unsigned lane = 0; lane < kWarpSize; ++lane) offsets[lane] = static_cast<std::uint32_t>(addresses[lane] - base);
}

template <class Call>
void with_size(std::size_t size, Call call) {
  switch (size) {
    case 1: return call(std::integral_constant<std::size_t, 1>());
    case 2: return call(std::integral_constant<std::size_t, 2>());
    case 4: return call(std::integral_constant<std::size_t, 4>());
    case 8: return call(std::integral_constant<std::size_t, 8>());
    case 16: return call(std::integral_constant<std::size_t, 16>());
    default: return call(size);
  }
}

bool is_one_run(Lanes lanes) { return ((lanes + (lanes & -lanes)) & lanes) == 0; }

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
  const Survey found = survey(addresses_, lanes, site_.size);
  is_row_ = found.off_row == 0 && is_one_run(lanes);
  is_uniform_ = found.lowest == found.highest;

  const unsigned first = first_lane(lanes);
  const auto* const origins = reinterpret_cast<const std::uint64_t*>(block_.data + kOriginsOffset);
  const bool share_origin = !(site_.flags & Site::kOriginVaries) || (lanes & ~lanes_like(origins, origin(first), 0)) == 0;
  const auto admits_all = [&](const Object& object) {
    return object.holds(found.lowest, site_.size) && object.holds(found.highest, site_.size) && !object.is_freed &&
           !(object.is_read_only && site_.writes());
  };
  if (!share_origin || found.bits % site_.size != 0) return run_one_by_one(lanes);
  if (const Object* const known = team_.bounds_.of_origin(block_, origin(first)); known && admits_all(*known))
    return run_in(Object(*known), lanes), lanes;
  if (const Object object = object_of(first); admits_all(object)) return run_in(object, lanes), lanes;
  return run_one_by_one(lanes);
}

Lanes Access::run_one_by_one(Lanes lanes) {
  is_row_ = is_uniform_ = false;
  Lanes admitted = 0;
  for_each_lane(lanes, [&](unsigned lane) {
    const Object object = object_of(lane);
    if (object.is_freed) blame("use-after-free", "freed", lane);
    else if (!object.holds(addresses_[lane], site_.size)) blame("out-of-bounds", "outside", lane);
    else if (addresses_[lane] % site_.size != 0) blame("misaligned", "misaligned", lane);
    else if (object.is_read_only && site_.writes()) blame("out-of-bounds", "read-only", lane);
    else admitted |= 1u << lane;
    if (admitted >> lane & 1) run_in(object, 1u << lane);
    else if (site_.event == Event::Load) std::memset(value(site_.flags & Site::kScalar ? 0 : lane), 0, site_.size);
  });
  return admitted;
}

template <class Visit>
void Access::for_each_group(bool is_shared, bool is_poisoned, Lanes lanes, Visit visit) {
  const auto horizon = ordering_.horizon(warp_, is_shared ? stamp_of(ordering_.serial(0)) : team_.launch_.activity.floor());
  while (lanes != 0) {
    const std::uintptr_t address = addresses_[first_lane(lanes)];
    const Lanes group = is_uniform_ || std::has_single_bit(lanes) ? lanes : lanes & lanes_like(addresses_, address, 12);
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
  if (site_.event == Event::Atomic)
    for_each_lane(lanes, [&](unsigned lane) { std::memcpy(team_.before_atomic_ + lane * site_.size, memory(lane), site_.size); });
  const bool is_shared = object.kind == Kind::Shared;
  if (!is_shared && object.kind != Kind::Global) return move(lanes);
  if (is_shared && team_.may_defer_) {
    if (site_.writes()) team_.enter_deferred_reads();
    else if (try_to_defer(object, lanes)) return move(lanes);
  }
  for_each_group(is_shared, object.is_poisoned, lanes, [&](const Group& group) { judge(group); });
}

// All of a variable that was written before the last barrier is fit to be read by anyone.
bool Access::try_to_defer(const Object& object, Lanes lanes) {
  if (site_.is_strong() || object.variable < 0 || site_of(stamp_) == kLastSite) return false;
  if (team_.deferred_count_ == kMostDeferred) return false;
  const std::uintptr_t base = team_.first_shared_page_ * kPageBytes;
  std::uint32_t& written = team_.written_prefix_[static_cast<std::size_t>(object.variable)];
  for (const Stamp floor = stamp_of(ordering_.serial(0)); object.range.begin + written < object.range.end;) {
    const std::uintptr_t address = object.range.begin + written;
    const Page& page = team_.shared_page(address);
    if (page.plane(Page::kWriter)[page.cell(address)] < floor) return false;
    const std::uint32_t cell_bytes = 1u << page.shift();
    written += cell_bytes - static_cast<std::uint32_t>(address % cell_bytes);
  }
  if (team_.deferred_count_ == team_.deferred_.size()) team_.deferred_.emplace_back();
  TeamChecker::DeferredRead& read = team_.deferred_[team_.deferred_count_++];
  read.stamp = stamp_;
  read.lanes = lanes;
  narrow(read.offsets.data(), addresses_, base);
  return true;
}

void Access::enter(TeamChecker& team, Stamp stamp, Lanes lanes, const std::array<std::uint32_t, kWarpSize>& offsets) {
  const unsigned warp = warp_of(stamp) - team.ordering_.serial(0);
  std::uint64_t addresses[kWarpSize];
  for (unsigned lane = 0; lane < kWarpSize; ++lane) addresses[lane] = team.first_shared_page_ * kPageBytes + offsets[lane];
  Access read(team, team.blocks_[0], site_of(stamp), warp, warp);
  read.addresses_ = addresses;
  read.stamp_ = stamp;
  read.for_each_group(true, false, lanes, [&](const Group& group) {
    group.page.fit(read.site_.size);
    read.judge_plain_reads(group);
  });
}

void Access::move(Lanes lanes) const {
  if (site_.event == Event::Atomic || site_.flags & Site::kInPlace) return;
  const bool loads = site_.event == Event::Load;
  if (is_row_ && !(site_.flags & Site::kScalar)) {
    const unsigned first = first_lane(lanes);
    const std::size_t bytes = cpu::execution::lane_count(lanes) * site_.size;
    std::memcpy(loads ? value(first) : memory(first), loads ? memory(first) : value(first), bytes);
    return;
  }
  with_size(site_.size, [&, data = block_.data, addresses = addresses_](auto size) {
    const auto at = [&](unsigned lane) { return reinterpret_cast<std::byte*>(addresses[lane]); };
    if (!loads) for_each_lane(lanes, [&](unsigned lane) { std::memcpy(at(lane), data + lane * size, size); });
    else if (site_.flags & Site::kScalar) std::memcpy(data, at(first_lane(lanes)), size);
    else if (~lanes) for_each_lane(lanes, [&](unsigned lane) { std::memcpy(data + lane * size, at(lane), size); });
    else for (unsigned lane = 0; lane < kWarpSize; ++lane) std::memcpy(data + lane * size, at(lane), size);
  });
}

void Access::finish_atomic(Lanes lanes) {
  const std::uintptr_t shared_bytes = team_.blocks_.size() * block_.shared_stride;
  Lanes shared = 0;
  for_each_lane(lanes, [&](unsigned lane) {
    shared |= Lanes{addresses_[lane] - reinterpret_cast<std::uintptr_t>(block_.cluster_shared) < shared_bytes} << lane;
    if (!team_.has_progressed_)
      team_.has_progressed_ = std::memcmp(team_.before_atomic_ + lane * site_.size, memory(lane), site_.size) != 0;
  });
  const bool reads = site_.flags & Site::kReturns || site_.order == Order::Acquire || site_.order == Order::AcquireRelease;
  if (!reads) return;
  const auto visit = [&](const Group& group) { receive(group); };
  for_each_group(true, false, shared, visit);
  for_each_group(false, false, lanes & ~shared, visit);
}

}  // namespace cuore::check
