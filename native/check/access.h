// One warp's execution of one memory instruction: judged, entered in the shadow and, if it may be, carried
// out.
#pragma once

#include "check/rows.h"
#include "check/team_checker.h"

namespace cuore::check {

class Access {
 public:
  Access(TeamChecker& team, TeamChecker::Block& block, std::uint32_t site, unsigned warp,
         unsigned warp_in_block)
      : team_(team),
        block_(block),
        ordering_(team.ordering_),
        operation_(team.operation()),
        site_(team.tables_.sites[site]),
        addresses_(block.addresses),
        warp_(warp),
        first_thread_(warp_in_block * cpu::kWarpSize),
        stamp_(ordering_.stamp(warp, site)) {}

  // Returns the lanes that were admitted.
  Lanes run(Lanes lanes);
  // Enters a read of shared memory that was judged earlier.
  static void enter(TeamChecker& team, Stamp stamp, Lanes lanes,
                    const std::array<std::uint32_t, cpu::kWarpSize>& offsets);

 private:
  // Lanes whose addresses lie in one page of one object.
  struct Group {
    Page& page;
    Lanes lanes;
    bool is_shared, is_poisoned;
    Ordering::Horizon horizon;
  };

  // access.cpp: bounds and the moving of data.
  std::uint64_t origin(unsigned lane) const;
  Object object_of(unsigned lane) const;
  void blame(const char* kind, const char* cause, unsigned lane, Party other = {}) const;
  bool run_together(Object object, Lanes lanes);
  Lanes run_one_by_one(Lanes lanes);
  void run_in(const Object& object, Lanes lanes);
  void move(Lanes lanes) const;
  bool is_one_row(Lanes lanes) const { return (lanes & (lanes - 1) & ~(continued_ & lanes << 1)) == 0; }
  // The lanes from the first on whose memory is one stretch.
  unsigned row_length(Lanes lanes) const {
    const unsigned lane = first_lane(lanes);
    return 1 + static_cast<unsigned>(std::countr_one((continued_ & lanes) >> lane >> 1));
  }
  template <class Visit>
  void for_each_group(bool is_shared, bool is_poisoned, Lanes lanes, Visit visit);
  void finish_atomic(Lanes lanes);

  // races.cpp: the shadow.
  void judge(const Group& group);
  Lanes judge_rows(const Group& group, Lanes lanes) const;
  bool try_row(const Group& group, unsigned lane, std::size_t count) const;
  bool try_packed_row(const Group& group) const;
  bool try_repeated_atomic(const Group& group, unsigned lane) const;
  bool may_hold_poison(const Page& page, unsigned lane, std::size_t count) const;
  void judge_plain_reads(const Group& group, Lanes lanes) const;
  void judge_plain_writes(const Group& group, Lanes lanes) const;
  void judge_lane(const Group& group, unsigned lane) const;
  void judge_initialization(const Group& group, unsigned lane) const;
  bool follows(const Group& group, Stamp other, unsigned lane) const;
  bool is_atomic_with(const Operation& rival, Stamp other) const;
  void judge_pair(const Group& group, Stamp other, unsigned lane, bool is_same_value) const;
  void note_reader(const Group& group, std::size_t cell, Stamp stamp, unsigned lane) const;
  void note_strong_reader(const Group& group, std::size_t cell, Stamp stamp, unsigned lane) const;
  // Null for a stamp that no longer matters.
  const Site* site_at(const Group& group, Stamp stamp) const;
  void send(const Group& group);
  void receive(const Group& group) const;

  bool carries_value() const { return site_.event == Event::Store && !(site_.flags & Site::kInPlace); }
  std::byte* memory(unsigned lane) const { return reinterpret_cast<std::byte*>(addresses_[lane]); }
  std::byte* value(unsigned lane) const { return block_.data + lane * site_.size; }

  TeamChecker& team_;
  TeamChecker::Block& block_;
  Ordering& ordering_;
  const Operation& operation_;
  const Site& site_;
  const std::uint64_t* addresses_;
  const unsigned warp_, first_thread_;
  Stamp stamp_;
  Lanes running_ = 0;
  Lanes continued_ = 0;  // those whose memory starts where that of the running lane before ends
  bool kernel_moves_ = false;
  Knowledge released_;
};

}  // namespace cuore::check
