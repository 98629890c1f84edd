// Compares an access with those in the shadow, and enters it there.
//
// Two accesses race if one writes, neither happens before the other, and they are not both atomic or volatile
// within each other's scope. Of a cell's concurrent readers the two furthest apart in the thread hierarchy are
// kept: where order comes from barriers, a write that follows both follows them all.
#include <cstring>

#include "check/access.h"
#include "check/wide.h"

namespace cuore::check {
namespace {

using Horizon = Ordering::Horizon;

constexpr Stamp kNextLane = in_lane(0, 1);

// For consecutive cells and lanes: how many of the cells' stamps lie beyond the horizon.
CUORE_WIDE std::size_t count_visible(const Stamp* cells, std::size_t count, Stamp first, const Horizon horizon) {
  std::size_t visible = 0;
  for (std::size_t cell = 0; cell < count; ++cell) visible += !horizon.hides(cells[cell], first + cell * kNextLane);
  return visible;
}

CUORE_WIDE std::size_t count_below(const Stamp* cells, std::size_t count, Stamp limit) {
  std::size_t below = 0;
  for (std::size_t cell = 0; cell < count; ++cell) below += cells[cell] < limit;
  return below;
}

CUORE_WIDE void fill_row(Stamp* cells, std::size_t count, Stamp first) {
  for (std::size_t cell = 0; cell < count; ++cell) cells[cell] = first + cell * kNextLane;
}

// 2 for different blocks, 1 for different warps and 0 for the same one. `horizon` is that of `own`.
inline int distance(Stamp other, Stamp own, const Horizon& horizon) {
  return (other - horizon.block_begin >= horizon.block_span) + (warp_of(other) != warp_of(own));
}

// Whether `own` is further than `second` from `first`.
inline bool widens(Stamp first, Stamp second, Stamp own, const Horizon& horizon) {
  const int near = distance(first, own, horizon), far = distance(second, own, horizon);
  return (near == far) & (near != 0) & ((near == 2) | (warp_of(first) == warp_of(second))) &
         ((near != 2) | (std::max(first, second) - std::min(first, second) < horizon.block_span));
}

// `note_reader` for a row of lanes that know nothing beyond their horizon.
CUORE_WIDE void note_row(Stamp* __restrict firsts, Stamp* __restrict seconds, std::size_t count, Stamp start,
                         const Horizon horizon) {
  for (std::size_t cell = 0; cell < count; ++cell) {
    const Stamp own = start + cell * kNextLane, first = firsts[cell], second = seconds[cell];
    const bool replaces_first = horizon.hides(first, own);
    const bool replaces_second = (horizon.hides(second, own) | widens(first, second, own, horizon)) & !replaces_first;
    firsts[cell] = replaces_first ? own : first;
    seconds[cell] = replaces_second ? own : second;
  }
}

CUORE_WIDE bool has_poison(const std::byte* memory, std::size_t bytes) {
  std::uint32_t found = 0;
  for (std::size_t index = 0; index < bytes / 4; ++index) {
    std::uint32_t word;
    std::memcpy(&word, memory + 4 * index, 4);
    found |= word == kPoison;
  }
  return found != 0;
}

bool is_poison(std::uintptr_t address) {
  return *reinterpret_cast<const std::uint8_t*>(address) == static_cast<std::uint8_t>(kPoison >> address % 4 * 8);
}

}  // namespace

void Access::judge(const Group& group) {
  group.page.fit(site_.size);
  if (carries_value() && !team_.has_progressed_)
    for_each_lane(group.lanes, [&](unsigned lane) { team_.has_progressed_ |= std::memcmp(memory(lane), value(lane), site_.size) != 0; });
  if (site_.event == Event::Load && !site_.is_strong()) {
    if (!try_row(group)) judge_plain_reads(group);
    return move(group.lanes);
  }
  if (!site_.is_strong() && try_row(group)) return move(group.lanes);

  if (site_.event == Event::Load) receive(group);
  // A store is made before the next lane's is judged, which compares its value with the memory's.
  for_each_lane(group.lanes, [&](unsigned lane) {
    judge_lane(group, lane);
    if (carries_value()) std::memcpy(memory(lane), value(lane), site_.size);
  });
  if (site_.event == Event::Load) move(group.lanes);
  else if (site_.is_strong()) send(group);
}

// The usual case: plain accesses of one cell each, side by side, with nothing to report.
bool Access::try_row(const Group& group) const {
  Page& page = group.page;
  if (!is_row_ || site_.size >> page.shift() != 1 || page.readers_may_write) return false;
  const unsigned lane = first_lane(group.lanes);
  const std::size_t cell = page.cell(addresses_[lane]), count = cpu::execution::lane_count(group.lanes);
  const Stamp first = in_lane(stamp_, lane);
  const auto visible = [&](Page::Plane plane) {
    return page.has(plane) && count_visible(page.plane(plane) + cell, count, first, group.horizon) != 0;
  };
  if (visible(Page::kWriter)) return false;
  if (site_.writes()) {
    if (visible(Page::kReader) || visible(Page::kOtherReader)) return false;
    fill_row(page.writable(Page::kWriter) + cell, count, first);
    return true;
  }
  if (group.is_shared && count_below(page.plane(Page::kWriter) + cell, count, group.horizon.floor) != 0) return false;
  if (group.is_poisoned) {
    const std::size_t lead = addresses_[lane] % 4;
    if (has_poison(memory(lane) - lead, cpu::execution::round_up(lead + count * site_.size, 4))) return false;
  }
  if (!visible(Page::kReader)) fill_row(page.writable(Page::kReader) + cell, count, first);
  else if (!ordering_.knows_only_horizon(warp_)) return false;
  else note_row(page.writable(Page::kReader) + cell, page.writable(Page::kOtherReader) + cell, count, first, group.horizon);
  return true;
}

// Of the lanes that read one address, the first and the last stand for all, unless they know different things.
void Access::judge_plain_reads(const Group& group) const {
  Lanes lanes = group.lanes;
  if (is_uniform_ && ordering_.lanes_know_alike(warp_)) lanes = (lanes & -lanes) | std::bit_floor(lanes);
  const Page& page = group.page;
  const bool is_simple = site_.size >> page.shift() == 1 && !page.readers_may_write;
  for_each_lane(lanes, [&](unsigned lane) {
    const std::size_t cell = page.cell(addresses_[lane]);
    const Stamp own = in_lane(stamp_, lane), writer = page.plane(Page::kWriter)[cell];
    const bool may_be_unwritten =
        group.is_shared ? writer < group.horizon.floor : group.is_poisoned && writer == 0 && is_poison(addresses_[lane]);
    if (is_simple && !may_be_unwritten && group.horizon.hides(writer, own)) note_reader(group, cell, own, lane);
    else judge_lane(group, lane);
  });
}

inline bool Access::follows(const Group& group, Stamp other, unsigned lane) const {
  return group.horizon.hides(other, in_lane(stamp_, lane)) || ordering_.precedes(other, warp_, lane);
}

inline void Access::note_reader(const Group& group, std::size_t cell, Stamp stamp, unsigned lane) const {
  Page& page = group.page;
  const Stamp first = page.plane(Page::kReader)[cell], second = page.plane(Page::kOtherReader)[cell];
  // A deferred read comes late, and must not displace one that was made after it.
  const auto is_obsolete = [&](Stamp other) {
    return group.horizon.hides(other, in_lane(stamp_, lane)) ||
           (!ordering_.knows_only_horizon(warp_) && running_ != 0 && ordering_.precedes(other, warp_, lane));
  };
  if (is_obsolete(first)) page.writable(Page::kReader)[cell] = stamp;
  else if (widens(first, second, stamp, group.horizon) || is_obsolete(second)) page.writable(Page::kOtherReader)[cell] = stamp;
}

void Access::judge_lane(const Group& group, unsigned lane) const {
  Page& page = group.page;
  const Stamp own = in_lane(stamp_, lane);
  if (site_.event != Event::Store && !(site_.flags & Site::kOverwrites)) judge_initialization(group, lane);
  const bool observes = site_.is_strong() && (site_.event == Event::Load || site_.flags & Site::kReturns);
  const std::size_t cell_bytes = std::size_t{1} << page.shift();
  for (std::size_t offset = 0; offset < site_.size; offset += cell_bytes) {
    const std::size_t cell = page.cell(addresses_[lane] + offset);
    const Stamp writer = page.plane(Page::kWriter)[cell];
    const bool is_concurrent = !follows(group, writer, lane);
    const auto is_same_value = [&] {
      return carries_value() && !team_.launch_.options.same_value_races &&
             std::memcmp(memory(lane) + offset, value(lane) + offset, cell_bytes) == 0;
    };
    if (is_concurrent) judge_pair(group, writer, lane, is_same_value());
    if (site_.writes() || page.readers_may_write) {
      for (const auto plane : {Page::kReader, Page::kOtherReader}) {
        const Stamp reader = page.plane(plane)[cell];
        if (follows(group, reader, lane)) continue;
        judge_pair(group, reader, lane, false);
        if (observes && page.readers_may_write && team_.launch_.activity.rival(reader)->site(reader).writes())
          page.writable(plane)[cell] = 0;
      }
    }
    // An atomic write precedes whoever observes it, though what came before it does not. So an observer takes
    // its place; but one that an unobserving write displaces is kept among the readers.
    const Operation* const rival = is_concurrent && site_.is_strong() ? team_.launch_.activity.rival(writer) : nullptr;
    const bool displaces_atomic = rival && rival->site(writer).is_strong() && rival->site(writer).writes();
    if (displaces_atomic && !observes && site_.event == Event::Atomic) {
      page.readers_may_write = true;
      note_reader(group, cell, writer, lane);
    }
    if (site_.writes() || displaces_atomic) page.writable(Page::kWriter)[cell] = own;
    else note_reader(group, cell, own, lane);
  }
}

bool Access::is_atomic_with(const Operation& rival, Stamp other) const {
  const Scope scope = std::min(site_.scope, rival.site(other).scope);
  return scope == Scope::Device ||
         (&rival == &operation_ && rival.leader(warp_of(other), scope) == rival.leader(warp_of(stamp_), scope));
}

void Access::judge_pair(const Group& group, Stamp other, unsigned lane, bool is_same_value) const {
  const Operation* const rival = team_.launch_.activity.rival(other);
  if (!rival) return;
  const Site& theirs = rival->site(other);
  if (!theirs.writes() && !site_.writes()) return;
  if (is_same_value && theirs.event == Event::Store) return;
  const bool both_strong = site_.is_strong() && theirs.is_strong();
  if (both_strong && (group.is_shared || is_atomic_with(*rival, other))) return;
  const Horizon& horizon = group.horizon;
  const char* const apart[] = {"lanes", "warps", "blocks"};
  blame("race", both_strong ? "scope" : rival != &operation_ ? "streams" : apart[distance(other, stamp_, horizon)], lane,
        {rival, other});
}

// Structs are copied with their padding, and vectors are loaded whole to use a part. So it takes an unwritten
// element that goes into a computation, or nothing written at all.
void Access::judge_initialization(const Group& group, unsigned lane) const {
  if (!group.is_shared && !group.is_poisoned) return;
  const Page& page = group.page;
  const auto is_stamped = [&](std::uintptr_t address) {
    return page.plane(Page::kWriter)[page.cell(address)] >= (group.is_shared ? group.horizon.floor : 1);
  };
  // The host writes without leaving stamps, so global memory must also still hold the poison, in the whole word.
  const auto is_unwritten = [&](std::uintptr_t begin) {
    const std::uintptr_t end = begin + site_.element_bytes;
    for (std::uintptr_t address = begin; address < end; ++address)
      if (is_stamped(address)) return false;
    for (std::uintptr_t address = begin - begin % 4; !group.is_shared && address < cpu::execution::round_up(end, 4); ++address)
      if (!is_poison(address) && !is_stamped(address)) return false;
    return true;
  };
  const unsigned elements = site_.size / site_.element_bytes;
  unsigned unwritten = 0;
  for (unsigned element = 0; element < elements; ++element)
    unwritten |= unsigned{is_unwritten(addresses_[lane] + element * site_.element_bytes)} << element;
  if (unwritten & site_.computed || unwritten + 1 == 1u << elements) blame("uninitialized", "unwritten", lane);
}

void Access::send(const Group& group) {
  const bool releases = site_.order == Order::Release || site_.order == Order::AcquireRelease;
  if (releases && !released_) released_ = ordering_.release(warp_, running_);
  if (!releases && !ordering_.has_fenced(warp_)) return;
  for_each_lane(group.lanes, [&](unsigned lane) {
    ordering_.send(group.page.mailboxes[addresses_[lane] % kPageBytes], warp_, lane, released_, site_.scope);
  });
}

void Access::receive(const Group& group) const {
  const auto& mailboxes = group.page.mailboxes;
  if (mailboxes.empty()) return;
  for_each_lane(group.lanes, [&](unsigned lane) {
    const auto mailbox = mailboxes.find(addresses_[lane] % kPageBytes);
    if (mailbox != mailboxes.end()) ordering_.receive(mailbox->second, warp_, lane, site_.order);
  });
}

}  // namespace cuore::check
