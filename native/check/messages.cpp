// What an atomic or volatile write passes on to the reads that see it.
//
// Threads that spin on the counter of a grid's barrier take turns here. The first to leave can run on to the
// next barrier before the others look again, and they would then acquire all that it did in between, which
// would hide its races with them. So they are first shown the counter as that thread saw it, as a GPU would
// have shown it to them.
#include <cstring>

#include "check/access.h"

namespace cuore::check {

void Access::send(const Group& group) {
  if (site_.releases() && !released_) released_ = ordering_.release(warp_, running_);
  if (!site_.releases() && !ordering_.has_fenced(warp_)) return;
  for_each_lane(group.lanes, [&](unsigned lane) {
    Mailbox* const mailbox = group.is_shared ? nullptr : &group.page.mailboxes[addresses_[lane] % kPageBytes];
    ordering_.send(mailbox, addresses_[lane], warp_, lane, released_, site_.scope);
    if (mailbox) ++mailbox->version;
    cluster_.has_sent_ = true;
  });
}

void Access::keep_for_spinners(const Group& group) const {
  if (cluster_.polls_.empty()) return;
  cluster_.polls_[warp_] = {};
  const unsigned lane = first_lane(group.lanes);
  if (cluster_.latest_poll_.address != addresses_[lane] || site_.size > sizeof(std::uint64_t)) return;
  const auto found = group.page.mailboxes.find(addresses_[lane] % kPageBytes);
  if (found == group.page.mailboxes.end() || found->second.version != cluster_.latest_poll_.version) return;
  Mailbox& mailbox = found->second;
  mailbox.earlier = {mailbox.released, mailbox.version, 0, site_.size};
  std::memcpy(&mailbox.earlier.value, memory(lane), site_.size);
}

void Access::poll(const Group& group) const {
  const std::uintptr_t address = addresses_[first_lane(running_)];
  const auto found = group.page.mailboxes.find(address % kPageBytes);
  if (found == group.page.mailboxes.end() || running_ & ~(group.lanes & lanes_like(addresses_, address, 0))) {
    if (!cluster_.polls_.empty()) cluster_.polls_[warp_] = {};
    return receive(group), move(group.lanes);
  }
  const Mailbox& mailbox = found->second;
  const Mailbox::Earlier& earlier = mailbox.earlier;
  cluster_.polls_.resize(operation_.cluster_warps);
  ClusterChecker::Poll& last = cluster_.polls_[warp_];
  // With no synchronisation since its last look, the warp cannot know of any write after that one.
  const bool lags = last.address == address && last.epoch == epoch_ && last.lanes == running_ &&
                    last.version < earlier.version && earlier.size == site_.size;
  cluster_.latest_poll_ = last = {address, epoch_, running_, lags ? earlier.version : mailbox.version};
  if (!lags) return receive(&mailbox, running_), move(running_);
  const Mailbox then{mailbox.last_sender, earlier.released, earlier.version, {}};
  receive(&then, running_);
  for_each_lane(site_.flags & Site::kScalar ? 1 : running_,
                [&](unsigned lane) { std::memcpy(value(lane), &earlier.value, site_.size); });
}

// The lanes read one address.
void Access::receive(const Mailbox* mailbox, Lanes lanes) const {
  const bool implies = site_.order == Order::Volatile && !(site_.flags & Site::kTakesLock) && !is_strict();
  ordering_.receive(mailbox, addresses_[first_lane(lanes)], warp_, lanes, site_, implies);
}

void Access::receive(const Group& group) const {
  const auto& mailboxes = group.page.mailboxes;
  if (group.is_shared ? !cluster_.has_sent_ : mailboxes.empty()) return;
  for (Lanes left = group.lanes; left != 0;) {
    const std::uintptr_t address = addresses_[first_lane(left)];
    const Lanes same = left & lanes_like(addresses_, address, 0);
    const auto mailbox = mailboxes.find(address % kPageBytes);
    receive(mailbox != mailboxes.end() ? &mailbox->second : nullptr, same);
    left &= ~same;
  }
}

}  // namespace cuore::check
