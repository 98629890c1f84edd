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

std::uint64_t Access::provenance(unsigned lane) const {
  const auto* const provenances = reinterpret_cast<const std::uint64_t*>(block_.data + kProvenanceOffset);
  return provenances[site_.flags & Site::kProvenanceVaries ? lane : 0];
}

Object Access::object_of(unsigned lane) const {
  return cluster_.bounds_.of_access(block_, site_, first_thread_ + lane, provenance(lane), addresses_[lane]);
}

Location Access::locate(unsigned lane) const {
  return Bounds::describe(block_, object_of(lane), provenance(lane), addresses_[lane]);
}

void Access::blame(const char* kind, const char* cause, unsigned lane, Party other) const {
  report({kind, cause, {&operation_, in_lane(epoch_, lane)}, other}, [&] { return locate(lane); });
}

Lanes Access::run(Lanes lanes) {
  running_ = lanes;
  if (site_.event == Event::AtomicDone) return finish_atomic(lanes), lanes;
  const unsigned first = first_lane(lanes);
  const auto* const provenances = reinterpret_cast<const std::uint64_t*>(block_.data + kProvenanceOffset);
  if (site_.flags & Site::kProvenanceVaries && lanes & ~lanes_like(provenances, provenance(first), 0))
    return run_one_by_one(lanes);
  const Object* const known = cluster_.bounds_.of_provenance(block_, provenance(first));
  return (known && run_together(*known, lanes)) || run_together(object_of(first), lanes)
             ? lanes
             : run_one_by_one(lanes);
}

bool Access::run_together(const Object object, Lanes lanes) {
  if (!object.holds(object.range.begin, site_.size) || object.is_freed || (object.is_host && is_strict()) ||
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
      blame("out-of-bounds", block_.owner->malloc_failed ? "heap-full" : "outside", lane);
    else if (object.is_host && is_strict())
      blame("out-of-bounds", "host", lane);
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
  const auto frontier = ordering_.frontier(
      warp_, is_shared ? epoch_of(ordering_.serial(0)) : cluster_.launch_.activity.floor());
  while (lanes != 0) {
    const std::uintptr_t address = addresses_[first_lane(lanes)];
    const bool is_one_stretch =
        is_one_row(lanes) && (addresses_[std::bit_width(lanes) - 1] ^ address) < kPageBytes;
    const Lanes group =
        is_one_stretch || site_.flags & Site::kScalar ? lanes : lanes & lanes_like(addresses_, address, 12);
    lanes &= ~group;
    if (is_shared) {
      visit(Group{cluster_.shared_page(address), group, true, false, frontier});
    } else {
      Page& page = global_page(address);
      const std::lock_guard lock(page);
      visit(Group{page, group, false, is_poisoned, frontier});
    }
  }
}

void Access::run_in(const Object& object, Lanes lanes) {
  if (site_.event == Event::Atomic && !cluster_.has_progressed_)
    for_each_lane(lanes, [&](unsigned lane) {
      std::memcpy(cluster_.before_atomic_ + lane * site_.size, memory(lane), site_.size);
    });
  const bool is_shared = object.kind == Kind::Shared;
  if (object.kind == Kind::Local) follow_local_values(lanes);
  if (!is_shared && object.kind != Kind::Global) return move(lanes);
  if (is_shared && cluster_.may_defer_ && site_.writes()) cluster_.enter_deferred_reads();
  if (is_shared) validate_asynchrony(lanes);
  if (is_shared && cluster_.blocks_.size() > 1) {
    const unsigned lane = first_lane(lanes);
    cluster_.note_shared_access(addresses_[lane], in_lane(epoch_, lane), [&] { return locate(lane); });
  }
  if (cluster_.locks_.are_held() && !(site_.flags & Site::kSpeculative))
    for_each_lane(lanes, [&](unsigned lane) {
      const Epoch own = in_lane(epoch_, lane);
      if (cluster_.locks_.holds_any(own)) cluster_.locks_.access(own, site_, locate(lane));
    });
  for_each_group(is_shared, object.is_poisoned, lanes, [&](const Group& group) { run_in_page(group); });
}

void Access::run_in_page(const Group& group) {
  const Page& page = group.page;
  if (page.has_undefined() || site_.flags & Site::kSpeculative)
    for_each_lane(group.lanes, [&](unsigned lane) { validate_initialization(group, lane); });
  if (site_.flags & Site::kSpeculative) return move(group.lanes);
  if (!group.is_shared && (site_.writes() ? is_strict() : (site_.flags & Site::kNonCoherent) != 0))
    validate_read_only_path(group);
  if (!site_.writes()) {
    if (group.is_shared && site_.queue() > Queue::Copy) validate_proxy(group);
    validate(group);
    if (cluster_.launch_.uses_flags && !group.is_shared && !site_.is_strong() && page.has(Page::kOtherReader))
      log_reads(group);
    return;
  }
  if (page.has_logged_reads() && !ordering_.knows_only_frontier(warp_)) validate_logged_reads(group);
  const Lanes undefined = before_write(group);
  validate(group);
  after_write(group, undefined);
}

void Access::enter(ClusterChecker& cluster, Epoch epoch, Lanes lanes,
                   const std::array<std::uint32_t, kWarpSize>& offsets) {
  const unsigned warp = warp_of(epoch) - cluster.ordering_.serial(0);
  std::uint64_t addresses[kWarpSize + 1] = {};
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    addresses[lane] = cluster.first_shared_page_ * kPageBytes + offsets[lane];
  Access read(cluster, cluster.blocks_[0], site_of(epoch), warp, warp);
  read.addresses_ = addresses;
  read.epoch_ = epoch;
  read.kernel_moves_ = true;
  read.continued_ = survey(addresses, read.site_.size, {0, ~std::uintptr_t{0}}).continued & lanes << 1;
  read.for_each_group(true, false, lanes, [&](const Group& group) { read.validate(group); });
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
  const bool reads = site_.flags & Site::kReturns || site_.acquires();
  if (!reads && cluster_.has_progressed_) return;
  const std::uintptr_t shared_bytes = cluster_.blocks_.size() * block_.shared_stride;
  Lanes shared = 0;
  for_each_lane(lanes, [&](unsigned lane) {
    shared |= Lanes{addresses_[lane] - reinterpret_cast<std::uintptr_t>(block_.cluster_shared) < shared_bytes}
              << lane;
    if (!cluster_.has_progressed_)
      cluster_.has_progressed_ =
          std::memcmp(cluster_.before_atomic_ + lane * site_.size, memory(lane), site_.size) != 0;
  });
  if (!reads) return;
  const auto visit = [&](const Group& group) { receive(group); };
  for_each_group(true, false, shared, visit);
  for_each_group(false, false, lanes & ~shared, visit);
}

}  // namespace cuore::check
