// The pool of threads that help the callers of `run_grid`.
#pragma once

#include <atomic>
#include <cstdint>

namespace cuore::cpu::execution {

// Work that its owner does itself, and that workers may join.
class SharedJob {
 public:
  // Called on a worker. Returns false once nothing is left to hand out, or true to choose among the jobs
  // again.
  virtual bool help() noexcept = 0;

 protected:
  ~SharedJob() = default;

 private:
  friend class WorkerPool;
  SharedJob* next_ = nullptr;
  unsigned wanted_ = 0;
  std::atomic<unsigned> helpers_ = 0;
};

// How many threads may work on a job, its owner included.
unsigned thread_count();

// Invites up to `wanted` workers. The job must then be withdrawn, which waits for those that came.
void offer_job(SharedJob& job, unsigned wanted);
void withdraw_job(SharedJob& job);

// Changes with each offer. A worker that sees it change leaves its job and chooses again, so that jobs share
// the pool.
std::uint64_t offer_count();

}  // namespace cuore::cpu::execution
