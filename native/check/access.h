// One warp's execution of one memory instruction: judged, entered in the shadow and, if it may be, carried out.
#pragma once

#include "check/team_checker.h"

namespace cuore::check {

class Access {
 public:
  Access(TeamChecker& team, TeamChecker::Block& block, std::uint32_t site, unsigned warp, unsigned warp_in_block)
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
  static void enter(TeamChecker& team, Stamp stamp, Lanes lanes, const std::array<std::uint32_t, cpu::kWarpSize>& offsets);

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
  Lanes run_one_by_one(Lanes lanes);
  void run_in(const Object& object, Lanes lanes);
  bool try_to_defer(const Object& object, Lanes lanes);
  void move(Lanes lanes) const;
  template <class Visit>
  void for_each_group(bool is_shared, bool is_poisoned, Lanes lanes, Visit visit);
  void finish_atomic(Lanes lanes);

  // races.cpp: the shadow.
  void judge(const Group& group);
  bool try_row(const Group& group) const;
  void judge_plain_reads(const Group& group) const;
  void judge_lane(const Group& group, unsigned lane) const;
  void judge_initialization(const Group& group, unsigned lane) const;
  bool follows(const Group& group, Stamp other, unsigned lane) const;
  bool is_atomic_with(const Operation& rival, Stamp other) const;
  void judge_pair(const Group& group, Stamp other, unsigned lane, bool is_same_value) const;
  void note_reader(const Group& group, std::size_t cell, Stamp stamp, unsigned lane) const;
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
  // Whether the lanes' addresses follow one another, or are all the same.
  bool is_row_ = false, is_uniform_ = false;
  Knowledge released_;
};

}  // namespace cuore::check
