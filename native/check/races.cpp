// Compares an access with those in the shadow, and enters it there.
//
// Two accesses race if one writes, neither happens before the other, and they are not both atomics or
// accesses to a flag, within each other's scope. Of a cell's concurrent readers the two furthest apart in the
// thread hierarchy are kept: where order comes from barriers, a write that follows both follows them all.
#include <cstring>

#include "check/access.h"

namespace cuore::check {

// On a GPU, what follows the sight of a flag stays behind it even with no fence, and much code relies on
// that. But a plain load may be served by the multiprocessor's own cache, which other blocks' writes do not
// reach.
bool Access::follows(const Group& group, Epoch other, unsigned lane) const {
  if (group.frontier.hides(other, in_lane(epoch_, lane)) || ordering_.precedes(other, warp_, lane))
    return true;
  const bool may_be_stale = !group.is_shared && !site_.writes() && !site_.is_strong() &&
                            site_.queue() == Queue::None && group.frontier.is_foreign(other);
  return !may_be_stale && ordering_.is_implied(other, warp_, lane);
}

void Access::validate(const Group& group) {
  group.page.fit(site_.size);
  if (carries_value() && !cluster_.has_progressed_)
    for_each_lane(group.lanes, [&](unsigned lane) {
      cluster_.has_progressed_ |= std::memcmp(memory(lane), value(lane), site_.size) != 0;
    });

  if (!site_.is_strong()) return validate_plain(group);
  site_.event == Event::Load ? poll(group) : keep_for_spinners(group);
  const Rows rows = rows_of(group);
  const bool may_repeat = site_.event == Event::Atomic && (group.is_shared || site_.scope == Scope::Device);
  for (Lanes left = group.lanes; left != 0; left &= left - 1) {
    if (may_repeat && (left = rows.enter_repeats(group.page, left, site_.observes())) == 0) break;
    const unsigned lane = first_lane(left);
    validate_lane(group, lane);
    if (carries_value()) std::memcpy(memory(lane), value(lane), site_.size);
  }
  if (site_.writes()) return send(group);
  if (site_.is_volatile_data() && cluster_.launch_.logs_reads(group.object, group.page)) log_reads(group);
}

Rows Access::rows_of(const Group& group) const {
  return {operation_,
          group.object,
          addresses_,
          group.frontier,
          epoch_,
          site_.size,
          continued_,
          ordering_.knows_only_frontier(warp_),
          group.is_shared && cluster_.blocks_.size() == 1};
}

void Access::validate_plain(const Group& group) const {
  const Rows rows = rows_of(group);
  Lanes left = group.lanes;
  if (site_.flags & Site::kScalar && ordering_.lanes_know_alike(warp_)) left = outermost(left);
  for (; left != 0; left &= left - 1) {
    const Lanes rest =
        site_.writes() ? rows.enter<true>(group.page, left) : rows.enter<false>(group.page, left);
    // A store is compared with the value in memory, so the earlier lanes' must have been made.
    if (site_.writes() && rest != left) move(left & ~rest);
    if ((left = rest) == 0) break;
    validate_lane(group, first_lane(left));
    if (site_.writes()) move(left & -left);
  }
  if (site_.writes()) return;
  if (cluster_.launch_.logs_reads(group.object, group.page)) log_reads(group);
  move(group.lanes);
}

void Access::note_reader(const Group& group, std::size_t cell, Epoch epoch, unsigned lane) const {
  Page& page = group.page;
  const Epoch first = page.at(Page::kReader, cell), second = page.at(Page::kOtherReader, cell);
  const auto is_obsolete = [&](Epoch other) {
    return group.frontier.hides(other, in_lane(epoch_, lane)) ||
           (!ordering_.knows_only_frontier(warp_) && ordering_.precedes(other, warp_, lane));
  };
  if (is_obsolete(first))
    page.put(Page::kReader, cell, epoch);
  else if (widens(first, second, epoch, group.frontier) || is_obsolete(second))
    page.put(Page::kOtherReader, cell, epoch);
}

void Access::validate_lane(const Group& group, unsigned lane) const {
  Page& page = group.page;
  const Epoch own = in_lane(epoch_, lane);
  if (!page.has_undefined()) validate_initialization(group, lane);
  const bool observes = site_.is_strong() && site_.observes();
  const std::size_t cell_bytes = std::size_t{1} << page.shift();
  for (std::size_t offset = 0; offset < site_.size; offset += cell_bytes) {
    const std::size_t cell = page.cell(addresses_[lane] + offset);
    const Epoch writer = page.at(Page::kWriter, cell);
    const bool is_concurrent = !follows(group, writer, lane);
    const auto is_same_value = [&] {
      return carries_value() && !cluster_.launch_.options.same_value_races &&
             std::memcmp(memory(lane) + offset, value(lane) + offset, cell_bytes) == 0;
    };
    if (is_concurrent) validate_pair(group, writer, lane, is_same_value());
    if (site_.writes() || page.readers_may_write(group.frontier.floor)) {
      for (const auto plane : {Page::kReader, Page::kOtherReader}) {
        const Epoch reader = page.at(plane, cell);
        if (follows(group, reader, lane)) continue;
        validate_pair(group, reader, lane, false);
        const Site* const theirs = observes ? site_at(group, reader) : nullptr;
        if (theirs && theirs->is_strong() && theirs->writes()) page.put(plane, cell, 0);
      }
    }
    if (!site_.is_strong()) {
      site_.writes() ? page.put(Page::kWriter, cell, own) : note_reader(group, cell, own, lane);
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
      is_atomic ? note_strong_reader(group, cell, writer, lane) : page.put(Page::kReader, cell, writer);
    }
    if (site_.writes() || is_rival)
      page.put(Page::kWriter, cell, own);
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
    const Site* const site = site_at(group, group.page.at(plane, cell));
    return site && !site->is_strong();
  };
  const bool keeps_first = is_plain(Page::kReader), keeps_second = is_plain(Page::kOtherReader);
  if (!keeps_first && !keeps_second)
    note_reader(group, cell, epoch, lane);
  else if (keeps_first != keeps_second)
    group.page.put(keeps_first ? Page::kOtherReader : Page::kReader, cell, epoch);
}

// Whether two strong accesses are meant to meet. `volatile` makes a flag, but protects no data.
bool Access::may_overlap(const Site& theirs) const {
  if (site_.is_volatile_data() && theirs.is_volatile_data()) return false;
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
  if (is_same_value && theirs.event == Event::Store && theirs.reread == 0) return;
  const bool both_strong = site_.is_strong() && theirs.is_strong() && may_overlap(theirs);
  if (both_strong && (group.is_shared || is_atomic_with(*rival, other))) return;
  const char* const apart[] = {"lanes", "warps", "blocks"};
  blame("race",
        both_strong                                ? "scope"
        : is_unfinished_store(other)               ? "in-flight"
        : ordering_.is_implied(other, warp_, lane) ? "unacquired"
        : operation_.runs_beside_ancestor(*rival)  ? "parent"
        : rival != &operation_                     ? "streams"
                                                   : apart[distance(other, epoch_, group.frontier)],
        lane, {rival, other});
}

}  // namespace cuore::check
