// Compares an access with those in the shadow, and enters it there.
//
// Two accesses race if one writes, neither happens before the other, and they are not both atomics or
// accesses to a flag, within each other's scope. Of a cell's concurrent readers the two furthest apart in the
// thread hierarchy are kept: where order comes from barriers, a write that follows both follows them all.
#include <cstring>

#include "check/access.h"

namespace cuore::check {
namespace {

using Frontier = Ordering::Frontier;

// 2 for different blocks, 1 for different warps and 0 for the same one. `frontier` is that of `own`.
inline int distance(Epoch other, Epoch own, const Frontier& frontier) {
  return (other - frontier.block_begin >= frontier.block_span) + (warp_of(other) != warp_of(own));
}

}  // namespace

void Access::validate(const Group& group) {
  const bool is_plain_read = site_.event == Event::Load && !site_.is_strong();
  if (is_plain_read && site_.size == 1 && try_packed_row(group)) return move(group.lanes);
  group.page.fit(site_.size);
  if (carries_value() && !cluster_.has_progressed_)
    for_each_lane(group.lanes, [&](unsigned lane) {
      cluster_.has_progressed_ |= std::memcmp(memory(lane), value(lane), site_.size) != 0;
    });

  if (site_.is_strong()) {
    if (site_.event == Event::Load) receive(group);
    for_each_lane(group.lanes, [&](unsigned lane) {
      if (!try_repeated_atomic(group, lane)) validate_lane(group, lane);
      if (carries_value()) std::memcpy(memory(lane), value(lane), site_.size);
    });
    return site_.event == Event::Load ? move(group.lanes) : send(group);
  }
  Lanes left = group.lanes;
  // Of the lanes that read one address, the first and the last stand for all, unless their vector clocks
  // differ.
  if (site_.flags & Site::kScalar && ordering_.lanes_know_alike(warp_))
    left = (left & -left) | std::bit_floor(left);
  left = validate_rows(group, left);
  if (!is_plain_read) return validate_plain_writes(group, left);
  validate_plain_reads(group, left);
  move(group.lanes);
}

// Returns the lanes that are left to be validated one by one.
Lanes Access::validate_rows(const Group& group, Lanes lanes) const {
  const Lanes followed = (continued_ & lanes) >> 1;
  // Checking lanes together as a `Row` pays from three lanes on.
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

void Access::validate_plain_writes(const Group& group, Lanes lanes) const {
  if (lanes == 0) return;
  Page& page = group.page;
  const Frontier frontier = group.frontier;
  const std::size_t cells = site_.size >> page.shift();
  Epoch* const writers = page.writable(Page::kWriter);
  const Epoch *const firsts = page.plane(Page::kReader), *const seconds = page.plane(Page::kOtherReader);
  Lanes unmade = 0;
  for_each_lane(lanes, [&](unsigned lane) {
    const Epoch own = in_lane(epoch_, lane);
    std::size_t cell = page.cell(addresses_[lane]);
    const std::size_t end = cell + cells;
    while (cell < end && frontier.hides(writers[cell], own) && frontier.hides(firsts[cell], own) &&
           frontier.hides(seconds[cell], own))
      writers[cell++] = own;
    if (cell < end) {
      // This compares the lane's value with the memory's, so the earlier lanes' stores must have been made.
      if (unmade != 0) move(std::exchange(unmade, 0));
      validate_lane(group, lane);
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
  const Row row{count, in_lane(epoch_, lane), group.frontier};
  const auto follows = [&](Page::Plane plane) {
    return !page.has(plane) || row.follows(page.plane(plane) + cell);
  };
  if (site_.writes()) {
    if (!follows(Page::kWriter) || !follows(Page::kReader) || !follows(Page::kOtherReader)) return false;
    row.fill(page.writable(Page::kWriter) + cell);
    return true;
  }
  if (group.is_shared ? !row.follows(page.plane(Page::kWriter) + cell, group.frontier.floor)
                      : !follows(Page::kWriter))
    return false;
  if (page.readers_may_write(group.frontier.floor) || (group.is_poisoned && may_hold_poison(lane, count)))
    return false;
  const bool may_note = ordering_.knows_only_frontier(warp_);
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
  const auto is_old = [&](Epoch epoch) { return epoch < group.frontier.floor; };
  const Epoch* const writers = page.plane(Page::kWriter);
  if (!std::all_of(writers + page.cell(address), writers + page.cell(address + count - 1) + 1, is_old))
    return false;
  if ((group.is_poisoned && may_hold_poison(lane, count)) || !page.packed_readers()) return false;
  const std::span words(page.packed_readers() + address % kPageBytes / 4, count / 4);
  if (!std::ranges::all_of(words, is_old)) return false;
  for (unsigned word = 0; word < words.size(); ++word) words[word] = in_lane(epoch_, lane + 4 * word);
  return true;
}

// The usual case for an atomic: every access that it could race with is the same atomic instruction.
bool Access::try_repeated_atomic(const Group& group, unsigned lane) const {
  Page& page = group.page;
  if (site_.event != Event::Atomic || site_.size >> page.shift() != 1) return false;
  if (!group.is_shared && site_.scope != Scope::Device) return false;
  const std::size_t cell = page.cell(addresses_[lane]);
  const Epoch own = in_lane(epoch_, lane), writer = page.plane(Page::kWriter)[cell];
  const auto is_repeat = [&](Epoch other) {
    return site_of(other) == site_of(own) && other >= group.frontier.floor && operation_.owns(other);
  };
  const Epoch first = page.plane(Page::kReader)[cell], second = page.plane(Page::kOtherReader)[cell];
  if (!is_repeat(writer) || !(is_repeat(first) || group.frontier.hides(first, own))) return false;
  if (!is_repeat(second) && second >= group.frontier.floor) return false;
  const auto apart = [&](Epoch other) {
    return other < group.frontier.floor ? -1 : distance(other, own, group.frontier);
  };
  if (!(site_.flags & Site::kReturns) && !same_thread(writer, own) && apart(writer) >= apart(second)) {
    page.latest_pushed = std::max(page.latest_pushed, writer);
    page.writable(Page::kOtherReader)[cell] = writer;
  }
  page.writable(Page::kWriter)[cell] = own;
  return true;
}

bool Access::may_hold_poison(unsigned lane, std::size_t count) const {
  const std::size_t lead = addresses_[lane] % 4;
  return has_poison(memory(lane) - lead, cpu::execution::round_up(lead + count * site_.size, 4));
}

void Access::validate_plain_reads(const Group& group, Lanes lanes) const {
  if (lanes == 0) return;
  Page& page = group.page;
  const Frontier frontier = group.frontier;
  if (page.readers_may_write(frontier.floor))
    return for_each_lane(lanes, [&](unsigned lane) { validate_lane(group, lane); });
  const std::size_t cells = site_.size >> page.shift();
  const Epoch* const writers = page.plane(Page::kWriter);
  Epoch* const firsts = page.writable(Page::kReader);
  const Epoch least = group.is_shared ? frontier.floor : 0;
  for_each_lane(lanes, [&](unsigned lane) {
    const Epoch own = in_lane(epoch_, lane);
    std::size_t cell = page.cell(addresses_[lane]);
    const std::size_t end = cell + cells;
    if (group.is_poisoned && may_hold_poison(lane, 1)) return validate_lane(group, lane);
    for (; cell < end && writers[cell] >= least && frontier.hides(writers[cell], own); ++cell) {
      if (frontier.hides(firsts[cell], own))
        firsts[cell] = own;
      else
        note_reader(group, cell, own, lane);
    }
    if (cell < end) validate_lane(group, lane);
  });
}

inline void Access::note_reader(const Group& group, std::size_t cell, Epoch epoch, unsigned lane) const {
  Page& page = group.page;
  const Epoch first = page.plane(Page::kReader)[cell], second = page.plane(Page::kOtherReader)[cell];
  // A deferred read comes late, and must not displace one that was made after it.
  const auto is_obsolete = [&](Epoch other) {
    return group.frontier.hides(other, in_lane(epoch_, lane)) ||
           (!ordering_.knows_only_frontier(warp_) && running_ != 0 && ordering_.precedes(other, warp_, lane));
  };
  if (is_obsolete(first))
    page.writable(Page::kReader)[cell] = epoch;
  else if (widens(first, second, epoch, group.frontier) || is_obsolete(second))
    page.writable(Page::kOtherReader)[cell] = epoch;
}

void Access::validate_lane(const Group& group, unsigned lane) const {
  Page& page = group.page;
  const Epoch own = in_lane(epoch_, lane);
  if (!page.has_undefined()) validate_initialization(group, lane);
  const bool observes = site_.is_strong() && (site_.event == Event::Load || site_.flags & Site::kReturns);
  const std::size_t cell_bytes = std::size_t{1} << page.shift();
  for (std::size_t offset = 0; offset < site_.size; offset += cell_bytes) {
    const std::size_t cell = page.cell(addresses_[lane] + offset);
    const Epoch writer = page.plane(Page::kWriter)[cell];
    const bool is_concurrent = !follows(group, writer, lane);
    const auto is_same_value = [&] {
      return carries_value() && !cluster_.launch_.options.same_value_races &&
             std::memcmp(memory(lane) + offset, value(lane) + offset, cell_bytes) == 0;
    };
    if (is_concurrent) validate_pair(group, writer, lane, is_same_value());
    if (site_.writes() || page.readers_may_write(group.frontier.floor)) {
      for (const auto plane : {Page::kReader, Page::kOtherReader}) {
        const Epoch reader = page.plane(plane)[cell];
        if (follows(group, reader, lane)) continue;
        validate_pair(group, reader, lane, false);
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

const Site* Access::site_at(const Group& group, Epoch epoch) const {
  if (epoch < group.frontier.floor) return nullptr;
  const Operation* const owner =
      operation_.owns(epoch) ? &operation_ : cluster_.launch_.activity.concurrent(epoch);
  return owner ? &owner->site(epoch) : nullptr;
}

// A plain access races with more than a strong one does, so it is never given up for one.
void Access::note_strong_reader(const Group& group, std::size_t cell, Epoch epoch, unsigned lane) const {
  const auto is_plain = [&](Page::Plane plane) {
    const Site* const site = site_at(group, group.page.plane(plane)[cell]);
    return site && !site->is_strong();
  };
  const bool keeps_first = is_plain(Page::kReader), keeps_second = is_plain(Page::kOtherReader);
  if (!keeps_first && !keeps_second)
    note_reader(group, cell, epoch, lane);
  else if (keeps_first != keeps_second)
    group.page.writable(keeps_first ? Page::kOtherReader : Page::kReader)[cell] = epoch;
}

// Whether two strong accesses are meant to meet. `volatile` makes a flag, but protects no data.
bool Access::may_overlap(const Site& theirs, Epoch other) const {
  if (site_.is_volatile_data() &&
      theirs.is_volatile_data())  // Older code relies on a warp's lanes keeping step.
    return warp_of(other) == warp_of(epoch_) && !is_strict();
  const auto overwrites_blindly = [](const Site& store, const Site& atomic) {
    return store.is_volatile_data() && store.writes() && atomic.event == Event::Atomic &&
           atomic.order == Order::Volatile && !(atomic.flags & Site::kReturns);
  };
  return !overwrites_blindly(site_, theirs) && !overwrites_blindly(theirs, site_);
}

bool Access::is_atomic_with(const Operation& rival, Epoch other) const {
  const Scope scope = std::min(site_.scope, rival.site(other).scope);
  return scope == Scope::Device || (&rival == &operation_ && rival.leader(warp_of(other), scope) ==
                                                                 rival.leader(warp_of(epoch_), scope));
}

void Access::validate_pair(const Group& group, Epoch other, unsigned lane, bool is_same_value) const {
  const Operation* const rival = cluster_.launch_.activity.concurrent(other);
  if (!rival) return;
  const Site& theirs = rival->site(other);
  if (!theirs.writes() && !site_.writes()) return;
  if (is_same_value && theirs.event == Event::Store) return;
  const bool both_strong = site_.is_strong() && theirs.is_strong() && may_overlap(theirs, other);
  if (both_strong && (group.is_shared || is_atomic_with(*rival, other))) return;
  const Frontier& frontier = group.frontier;
  const char* const apart[] = {"lanes", "warps", "blocks"};
  blame("race",
        both_strong                               ? "scope"
        : operation_.runs_beside_ancestor(*rival) ? "parent"
        : rival != &operation_                    ? "streams"
                                                  : apart[distance(other, epoch_, frontier)],
        lane, {rival, other});
}

void Access::send(const Group& group) {
  if (site_.releases() && !released_) released_ = ordering_.release(warp_, running_);
  if (!site_.releases() && !ordering_.has_fenced(warp_)) return;
  for_each_lane(group.lanes, [&](unsigned lane) {
    Mailbox* const mailbox = group.is_shared ? nullptr : &group.page.mailboxes[addresses_[lane] % kPageBytes];
    ordering_.send(mailbox, addresses_[lane], warp_, lane, released_, site_.scope);
    cluster_.has_sent_ = true;
  });
}

void Access::receive(const Group& group) const {
  const auto& mailboxes = group.page.mailboxes;
  if (group.is_shared ? !cluster_.has_sent_ : mailboxes.empty()) return;
  const bool is_implied = site_.order == Order::Volatile && !(site_.flags & Site::kTakesLock) && !is_strict();
  const auto scope = site_.acquires() || is_implied ? std::optional(site_.scope) : std::nullopt;
  for (Lanes left = group.lanes; left != 0;) {
    const std::uintptr_t address = addresses_[first_lane(left)];
    const Lanes same = left & lanes_like(addresses_, address, 0);
    const auto mailbox = mailboxes.find(address % kPageBytes);
    ordering_.receive(mailbox != mailboxes.end() ? &mailbox->second : nullptr, address, warp_, same, scope);
    left &= ~same;
  }
}

}  // namespace cuore::check
