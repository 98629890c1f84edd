#include "check/happens_before/locks.h"

namespace cuore::check {
namespace {

// A hash table's slots are taken as locks are, and never given back. These bound what that costs.
constexpr std::size_t kMostHeld = 4, kMostTouches = 64, kMostRemembered = 1 << 18;

Reach reach_of(const Site& site) { return static_cast<Reach>(site.scope) + 1; }

}  // namespace

void Locks::take(Epoch thread, std::uintptr_t lock, const Site& site) {
  std::vector<Section>& sections = held_[thread >> kLaneShift];
  std::erase_if(sections, [&](const Section& each) { return each.lock == lock; });
  if (sections.size() == kMostHeld) sections.erase(sections.begin());
  sections.push_back({lock, site.acquires() ? reach_of(site) : 0, {}});
}

void Locks::fence(Epoch thread, const Site& site) {
  if (!holds_any(thread)) return;
  for (Section& section : held_[thread >> kLaneShift]) {
    if (site.acquires()) section.acquired = std::max(section.acquired, reach_of(site));
    if (site.releases())
      for (Touch& touch : section.touches) touch.released = std::max(touch.released, reach_of(site));
  }
}

void Locks::access(Epoch thread, const Site& site, const Location& location) {
  std::vector<Section>& sections = held_[thread >> kLaneShift];
  if (const auto own = std::ranges::find(sections, location.address, &Section::lock); own != sections.end()) {
    if (!site.writes() || site.flags & Site::kTakesLock) return;
    leave(*own, site.releases() ? reach_of(site) : 0, location.object.kind == Object::Kind::Shared);
    sections.erase(own);
    if (sections.empty()) held_.erase(thread >> kLaneShift);
  } else if (site.acquires()) {
    for (Section& section : sections) section.acquired = std::max(section.acquired, reach_of(site));
  } else if (!site.is_strong() || site.is_volatile_data()) {
    for (Section& section : sections)
      if (section.touches.size() < kMostTouches)
        section.touches.push_back({thread, location, section.acquired, 0});
  }
}

void Locks::leave(const Section& section, Reach released, bool is_shared_lock) {
  const std::lock_guard lock(past_.mutex);
  for (const Touch& touch : section.touches) {
    const std::uint32_t warp = warp_of(touch.epoch);
    const bool is_shared = is_shared_lock || touch.location.object.kind == Object::Kind::Shared;
    const LockedAccesses::Key key{section.lock, touch.location.address,
                                  is_shared ? operation_.leader(warp, Scope::Cluster) : 0};
    if (past_.weakest.size() >= kMostRemembered && !past_.weakest.contains(key)) continue;
    auto& weakest = past_.weakest[key];
    const Reach reach = std::min(touch.acquired, std::max(touch.released, released));
    const bool writes = operation_.site(touch.epoch).writes();
    for (const auto& other : std::span(weakest).subspan(!writes)) {
      if (other.epoch == 0 || same_thread(other.epoch, touch.epoch)) continue;
      const Reach least = std::min(reach, other.reach);
      const auto leader = [&](Epoch each) {
        return operation_.leader(warp_of(each), static_cast<Scope>(least - 1));
      };
      if (least == 0 || leader(other.epoch) != leader(touch.epoch))
        report({"race", "lock", {&operation_, touch.epoch}, {&operation_, other.epoch}},
               [&] { return touch.location; });
    }
    if (weakest[writes].epoch == 0 || reach < weakest[writes].reach) weakest[writes] = {touch.epoch, reach};
  }
}

}  // namespace cuore::check
