#include "check/operations.h"

#include <deque>
#include <mutex>

#include "check/findings.h"
#include "check/objects.h"
#include "check/streams.h"

namespace cuore::check {
namespace {

// An operation counts as ordered after all but this many of those before it.
constexpr std::size_t kRemembered = 1024;
// Beyond this, the shadow is dropped before an operation that follows all others. Below, it is used again.
constexpr std::size_t kKeptShadowBytes = std::size_t{1} << 30;

struct History {
  std::mutex mutex;
  std::deque<std::shared_ptr<const Operation>> recent;
  std::uint64_t next_warp = 1;
  std::size_t running = 0;
  bool is_stale = false;

  void clear() {
    drop_shadow();
    recent.clear();
    next_warp = 1;
    is_stale = false;
  }
};

History& history() {
  static History& instance = *new History;
  return instance;
}

constexpr Site kCopyWrite{Event::Store, Space::Global, 1, 1, Order::Weak, Scope::Device, 0, 0};
constexpr Site kCopyRead{Event::Load, Space::Global, 1, 1, Order::Weak, Scope::Device, 0, 0};
// Stands for the sites that a stamp has no room for, and conflicts as little as any access can.
constexpr Site kUnknownSite{Event::Load, Space::Global, 1, 1, Order::Relaxed, Scope::Device, 0, 0};

void stamp_transfer(const Activity& activity, Range range, std::uint32_t site) {
  const Operation& own = activity.operation();
  const Stamp stamp = stamp_of(own.first_warp, 0, site);
  const bool writes = own.sites[site].writes();
  for_each_page(range, [&](Range part) {
    Page& page = global_page(part.begin);
    const std::lock_guard lock(page);
    page.fit(granule(part));
    for (std::uintptr_t address = part.begin; address < part.end; address += std::size_t{1} << page.shift()) {
      const std::size_t cell = page.cell(address);
      for (const auto plane : {Page::kWriter, Page::kReader, Page::kOtherReader}) {
        const Stamp other = page.plane(plane)[cell];
        const Operation* const rival = own.owns(other) ? nullptr : activity.rival(other);
        if (!rival || !(writes || rival->site(other).writes())) continue;
        report({"race", "streams", {&own, stamp}, {rival, other}},
               [&] { return locate_allocation(address); });
      }
      const bool is_free = activity.follows(page.plane(Page::kReader)[cell]);
      page.writable(writes ? Page::kWriter : is_free ? Page::kReader : Page::kOtherReader)[cell] = stamp;
    }
  });
}

}  // namespace

const Site& Operation::site(Stamp stamp) const {
  return site_of(stamp) == kLastSite ? kUnknownSite : sites[site_of(stamp)];
}

std::uint32_t Operation::leader(std::uint32_t warp, Scope scope) const {
  if (scope == Scope::Device) return 0;
  return warp - (warp - first_warp) % (scope == Scope::Block ? block_warps : team_warps);
}

Activity::Activity(Operation described) {
  History& past = history();
  const std::lock_guard lock(past.mutex);
  described.ticket = running_ticket();
  described.identity = std::hash<std::string>()(described.notes);
  for (const auto& earlier : past.recent)
    if (!precedes(earlier->ticket, described.ticket)) earlier_rivals_.push_back(earlier);
  const bool is_full = past.next_warp + described.warps > kLastWarp;
  if (past.running == 0 && (is_full || (earlier_rivals_.empty() && shadow_bytes() > kKeptShadowBytes))) {
    past.clear();
    earlier_rivals_.clear();
  }
  if (past.next_warp + described.warps > kLastWarp)
    throw cpu::Fault{cpu::FaultKind::OutOfMemory, "the checker can follow at most 2^33 threads at once"};
  described.first_warp = static_cast<std::uint32_t>(past.next_warp);
  past.next_warp += described.warps;
  own_ = past.recent.emplace_back(std::make_shared<const Operation>(std::move(described)));
  floor_ = stamp_of((earlier_rivals_.empty() ? own_ : earlier_rivals_.front())->first_warp);
  ++past.running;
  // A running operation may hold a pointer to any that started after it.
  while (past.recent.size() > kRemembered && past.recent.front().use_count() == 1) past.recent.pop_front();
}

Activity::~Activity() {
  const std::lock_guard lock(history().mutex);
  if (--history().running == 0 && history().is_stale) history().clear();
}

const Operation* Activity::rival(Stamp stamp) const {
  if (stamp < floor_) return nullptr;
  if (own_->owns(stamp)) return own_.get();
  const auto owner_among = [&](const auto& operations) -> const Operation* {
    const auto after = std::ranges::upper_bound(operations, warp_of(stamp), {}, &Operation::first_warp);
    return after != operations.begin() && after[-1]->owns(stamp) ? after[-1].get() : nullptr;
  };
  if (warp_of(stamp) < own_->first_warp) return owner_among(earlier_rivals_);
  const std::lock_guard lock(history().mutex);
  const Operation* const later = owner_among(history().recent);
  return later && !precedes(own_->ticket, later->ticket) ? later : nullptr;
}

void with_shadow(const std::function<void()>& work) {
  const auto count = [](int change) {
    const std::lock_guard lock(history().mutex);
    history().running += static_cast<std::size_t>(change);
  };
  count(1);
  const std::shared_ptr<void> leave(nullptr, [&](void*) { count(-1); });
  work();
}

void forget_operations() {
  const std::lock_guard lock(history().mutex);
  history().is_stale = true;
  if (history().running == 0) history().clear();
}

void note_transfer(Range to, Range from) try {
  Operation transfer;
  transfer.notes = from.begin == from.end ? R"({"transfer": "fill"})" : R"({"transfer": "copy"})";
  transfer.sites = {kCopyWrite, kCopyRead};
  const Activity activity(std::move(transfer));
  stamp_transfer(activity, from, 1);
  stamp_transfer(activity, to, 0);
} catch (const cpu::Fault&) {
  // Stamps have run out until the running launches end, so this transfer goes unchecked.
}

}  // namespace cuore::check
