// Compares an access with those in the shadow, and enters it there.
//
// Two accesses race if one writes, neither happens before the other, and they are not both atomic or volatile
// within each other's scope. Of a cell's concurrent readers the two furthest apart in the thread hierarchy
// are kept: where order comes from barriers, a write that follows both follows them all.
#include <cstring>

#include "check/access.h"

namespace cuore::check {
namespace {

using Horizon = Ordering::Horizon;

// 2 for different blocks, 1 for different warps and 0 for the same one. `horizon` is that of `own`.
inline int distance(Stamp other, Stamp own, const Horizon& horizon) {
  return (other - horizon.block_begin >= horizon.block_span) + (warp_of(other) != warp_of(own));
}

bool is_poison(std::uintptr_t address) {
  return *reinterpret_cast<const std::uint8_t*>(address) ==
         static_cast<std::uint8_t>(kPoison >> address % 4 * 8);
}

}  // namespace

void Access::judge(const Group& group) {
  const bool is_plain_read = site_.event == Event::Load && !site_.is_strong();
  if (is_plain_read && site_.size == 1 && try_packed_row(group)) return move(group.lanes);
  group.page.fit(site_.size);
  if (carries_value() && !team_.has_progressed_)
    for_each_lane(group.lanes, [&](unsigned lane) {
      team_.has_progressed_ |= std::memcmp(memory(lane), value(lane), site_.size) != 0;
    });

  if (site_.is_strong()) {
    if (site_.event == Event::Load) receive(group);
    for_each_lane(group.lanes, [&](unsigned lane) {
      if (!try_repeated_atomic(group, lane)) judge_lane(group, lane);
      if (carries_value()) std::memcpy(memory(lane), value(lane), site_.size);
    });
    return site_.event == Event::Load ? move(group.lanes) : send(group);
  }
  Lanes left = group.lanes;
  // Of the lanes that read one address, the first and the last stand for all, unless they know different
  // things.
  if (site_.flags & Site::kScalar && ordering_.lanes_know_alike(warp_))
    left = (left & -left) | std::bit_floor(left);
  left = judge_rows(group, left);
  if (!is_plain_read) return judge_plain_writes(group, left);
  judge_plain_reads(group, left);
  move(group.lanes);
}

// Returns the lanes that are left to be judged one by one.
Lanes Access::judge_rows(const Group& group, Lanes lanes) const {
  const Lanes followed = (continued_ & lanes) >> 1;
  // A row is worth its while from three lanes on.
  for (Lanes starts = lanes & followed & followed >> 1; starts != 0;) {
    const unsigned first = first_lane(starts), count = row_length(lanes >> first << first);
    const Lanes row = ~Lanes{0} >> (cpu::kWarpSize - count) << first;
    starts &= ~row;
    if (!try_row(group, first, count)) continue;
    if (site_.writes()) move(row);
    lanes &= ~row;
  }
  return lanes;
}

void Access::judge_plain_writes(const Group& group, Lanes lanes) const {
  if (lanes == 0) return;
  Page& page = group.page;
  const Horizon horizon = group.horizon;
  const std::size_t cells = site_.size >> page.shift();
  Stamp* const writers = page.writable(Page::kWriter);
  const Stamp *const firsts = page.plane(Page::kReader), *const seconds = page.plane(Page::kOtherReader);
  Lanes unmade = 0;
  for_each_lane(lanes, [&](unsigned lane) {
    const Stamp own = in_lane(stamp_, lane);
    std::size_t cell = page.cell(addresses_[lane]);
    const std::size_t end = cell + cells;
    while (cell < end && horizon.hides(writers[cell], own) && horizon.hides(firsts[cell], own) &&
           horizon.hides(seconds[cell], own))
      writers[cell++] = own;
    if (cell < end) {
      // This compares the lane's value with the memory's, so the earlier lanes' stores must have been made.
      if (unmade != 0) move(std::exchange(unmade, 0));
      judge_lane(group, lane);
    }
    unmade |= 1u << lane;
  });
  move(unmade);
}

// The usual case: plain accesses of one cell each, side by side, with nothing to report.
bool Access::try_row(const Group& group, unsigned lane, std::size_t count) const {
  Page& page = group.page;
  if (site_.size >> page.shift() != 1) return false;
  const std::size_t cell = page.cell(addresses_[lane]);
  const Row row{count, in_lane(stamp_, lane), group.horizon};
  const auto follows = [&](Page::Plane plane) {
    return !page.has(plane) || row.follows(page.plane(plane) + cell);
  };
  if (site_.writes()) {
    if (!follows(Page::kWriter) || !follows(Page::kReader) || !follows(Page::kOtherReader)) return false;
    row.fill(page.writable(Page::kWriter) + cell);
    return true;
  }
  if (group.is_shared ? !row.follows(page.plane(Page::kWriter) + cell, group.horizon.floor)
                      : !follows(Page::kWriter))
    return false;
  if (page.readers_may_write(group.horizon.floor) ||
      (group.is_poisoned && may_hold_poison(page, lane, count)))
    return false;
  const bool may_note = ordering_.knows_only_horizon(warp_);
  if (!(may_note && page.has(Page::kOtherReader)) && follows(Page::kReader))
    row.fill(page.writable(Page::kReader) + cell);
  else if (may_note)
    row.note(page.writable(Page::kReader) + cell, page.writable(Page::kOtherReader) + cell);
  else
    return false;
  return true;
}

bool Access::try_packed_row(const Group& group) const {
  const unsigned lane = first_lane(group.lanes), count = row_length(group.lanes);
  const std::uintptr_t address = addresses_[lane];
  if (group.is_shared || (address | count) % 4 != 0 || !is_one_row(group.lanes)) return false;
  Page& page = group.page;
  const auto is_old = [&](Stamp stamp) { return stamp < group.horizon.floor; };
  const Stamp* const writers = page.plane(Page::kWriter);
  if (!std::all_of(writers + page.cell(address), writers + page.cell(address + count - 1) + 1, is_old))
    return false;
  if ((group.is_poisoned && may_hold_poison(page, lane, count)) || !page.packed_readers()) return false;
  const std::span words(page.packed_readers() + address % kPageBytes / 4, count / 4);
  if (!std::ranges::all_of(words, is_old)) return false;
  for (unsigned word = 0; word < words.size(); ++word) words[word] = in_lane(stamp_, lane + 4 * word);
  return true;
}

// The usual case for an atomic: all else that it could race with was done at this very site.
bool Access::try_repeated_atomic(const Group& group, unsigned lane) const {
  Page& page = group.page;
  if (site_.event != Event::Atomic || site_.size >> page.shift() != 1) return false;
  if (!group.is_shared && site_.scope != Scope::Device) return false;
  const std::size_t cell = page.cell(addresses_[lane]);
  const Stamp own = in_lane(stamp_, lane), writer = page.plane(Page::kWriter)[cell];
  const auto is_repeat = [&](Stamp other) {
    return site_of(other) == site_of(own) && other >= group.horizon.floor && operation_.owns(other);
  };
  const Stamp first = page.plane(Page::kReader)[cell], second = page.plane(Page::kOtherReader)[cell];
  if (!is_repeat(writer) || !(is_repeat(first) || group.horizon.hides(first, own))) return false;
  if (!is_repeat(second) && second >= group.horizon.floor) return false;
  const auto apart = [&](Stamp other) {
    return other < group.horizon.floor ? -1 : distance(other, own, group.horizon);
  };
  if (!(site_.flags & Site::kReturns) && !same_thread(writer, own) && apart(writer) >= apart(second)) {
    page.latest_pushed = std::max(page.latest_pushed, writer);
    page.writable(Page::kOtherReader)[cell] = writer;
  }
  page.writable(Page::kWriter)[cell] = own;
  return true;
}

bool Access::may_hold_poison(const Page& page, unsigned lane, std::size_t count) const {
  // Only where kernels have written parts of words can a part be left.
  if (page.shift() < 2 && page.has(Page::kWriter))
    for (std::uintptr_t address = addresses_[lane]; address < addresses_[lane] + count * site_.size;
         ++address)
      if (is_poison(address)) return true;
  const std::size_t lead = addresses_[lane] % 4;
  return has_poison(memory(lane) - lead, cpu::execution::round_up(lead + count * site_.size, 4));
}

void Access::judge_plain_reads(const Group& group, Lanes lanes) const {
  if (lanes == 0) return;
  Page& page = group.page;
  const Horizon horizon = group.horizon;
  if (page.readers_may_write(horizon.floor))
    return for_each_lane(lanes, [&](unsigned lane) { judge_lane(group, lane); });
  const std::size_t cells = site_.size >> page.shift();
  const Stamp* const writers = page.plane(Page::kWriter);
  Stamp* const firsts = page.writable(Page::kReader);
  const Stamp least = group.is_shared ? horizon.floor : 0;
  for_each_lane(lanes, [&](unsigned lane) {
    const Stamp own = in_lane(stamp_, lane);
    std::size_t cell = page.cell(addresses_[lane]);
    const std::size_t end = cell + cells;
    if (group.is_poisoned && may_hold_poison(page, lane, 1)) return judge_lane(group, lane);
    for (; cell < end && writers[cell] >= least && horizon.hides(writers[cell], own); ++cell) {
      if (horizon.hides(firsts[cell], own))
        firsts[cell] = own;
      else
        note_reader(group, cell, own, lane);
    }
    if (cell < end) judge_lane(group, lane);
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
  if (is_obsolete(first))
    page.writable(Page::kReader)[cell] = stamp;
  else if (widens(first, second, stamp, group.horizon) || is_obsolete(second))
    page.writable(Page::kOtherReader)[cell] = stamp;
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
    if (site_.writes() || page.readers_may_write(group.horizon.floor)) {
      for (const auto plane : {Page::kReader, Page::kOtherReader}) {
        const Stamp reader = page.plane(plane)[cell];
        if (follows(group, reader, lane)) continue;
        judge_pair(group, reader, lane, false);
        const Site* const theirs = observes ? site_at(group, reader) : nullptr;
        if (theirs && theirs->is_strong() && theirs->writes()) page.writable(plane)[cell] = 0;
      }
    }
    if (!site_.is_strong()) {
      site_.writes() ? void(page.writable(Page::kWriter)[cell] = own) : note_reader(group, cell, own, lane);
      continue;
    }
    // An atomic write precedes whoever observes it, though what came before it does not. So an observer takes
    // its place, and any other write that is displaced is kept among the readers.
    const Site* const displaced = site_at(group, writer);
    const bool is_atomic = displaced && displaced->is_strong();
    const bool is_rival = is_atomic && is_concurrent && displaced->writes();
    if (site_.writes() && displaced &&
        (!is_atomic || (is_rival && !observes && site_.event == Event::Atomic))) {
      page.latest_pushed = std::max(page.latest_pushed, writer);
      is_atomic ? note_strong_reader(group, cell, writer, lane)
                : void(page.writable(Page::kReader)[cell] = writer);
    }
    if (site_.writes() || is_rival)
      page.writable(Page::kWriter)[cell] = own;
    else
      note_strong_reader(group, cell, own, lane);
  }
}

const Site* Access::site_at(const Group& group, Stamp stamp) const {
  if (stamp < group.horizon.floor) return nullptr;
  const Operation* const owner = operation_.owns(stamp) ? &operation_ : team_.launch_.activity.rival(stamp);
  return owner ? &owner->site(stamp) : nullptr;
}

// A plain access races with more than a strong one does, so it is never given up for one.
void Access::note_strong_reader(const Group& group, std::size_t cell, Stamp stamp, unsigned lane) const {
  const auto is_plain = [&](Page::Plane plane) {
    const Site* const site = site_at(group, group.page.plane(plane)[cell]);
    return site && !site->is_strong();
  };
  const bool keeps_first = is_plain(Page::kReader), keeps_second = is_plain(Page::kOtherReader);
  if (!keeps_first && !keeps_second)
    note_reader(group, cell, stamp, lane);
  else if (keeps_first != keeps_second)
    group.page.writable(keeps_first ? Page::kOtherReader : Page::kReader)[cell] = stamp;
}

bool Access::is_atomic_with(const Operation& rival, Stamp other) const {
  const Scope scope = std::min(site_.scope, rival.site(other).scope);
  return scope == Scope::Device || (&rival == &operation_ && rival.leader(warp_of(other), scope) ==
                                                                 rival.leader(warp_of(stamp_), scope));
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
  blame("race",
        both_strong            ? "scope"
        : rival != &operation_ ? "streams"
                               : apart[distance(other, stamp_, horizon)],
        lane, {rival, other});
}

// Structs are copied with their padding, and vectors are loaded whole to use a part. So it takes an unwritten
// element that goes into a computation, or nothing written at all.
void Access::judge_initialization(const Group& group, unsigned lane) const {
  if (!group.is_shared && !group.is_poisoned) return;
  // Cooperative groups clear their part of the reserved bytes with atomics.
  const std::uintptr_t offset = addresses_[lane] - reinterpret_cast<std::uintptr_t>(block_.shared);
  if (group.is_shared && (offset < kReservedSharedBytes || site_.flags & Site::kReadsSlack)) return;
  const Page& page = group.page;
  const auto is_stamped = [&](std::uintptr_t address) {
    return page.plane(Page::kWriter)[page.cell(address)] >= (group.is_shared ? group.horizon.floor : 1);
  };
  // The host writes without leaving stamps, so global memory must also still hold the poison, in the whole
  // word.
  const auto is_unwritten = [&](std::uintptr_t begin) {
    const std::uintptr_t end = begin + site_.element_bytes;
    for (std::uintptr_t address = begin; address < end; ++address)
      if (is_stamped(address)) return false;
    for (std::uintptr_t address = begin - begin % 4;
         !group.is_shared && address < cpu::execution::round_up(end, 4); ++address)
      if (!is_poison(address) && !is_stamped(address)) return false;
    return true;
  };
  const unsigned elements = site_.size / site_.element_bytes;
  unsigned unwritten = 0;
  for (unsigned element = 0; element < elements; ++element)
    unwritten |= unsigned{is_unwritten(addresses_[lane] + element * site_.element_bytes)} << element;
  if (unwritten & site_.computed || unwritten + 1 == 1u << elements)
    blame("uninitialized", "unwritten", lane);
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
