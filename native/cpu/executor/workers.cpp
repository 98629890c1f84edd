#include "cpu/executor/workers.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <new>
#include <thread>
#include <vector>

#include "cpu/executor/partition.h"
#include "os/signals.h"
#include "os/threads.h"

namespace cuore::cpu::execution {
namespace {

std::atomic<unsigned> chosen_thread_count = 0;
std::atomic<std::uint64_t> offers = 0;
std::atomic<unsigned> jobs_under_way = 0;

unsigned pool_threads() {
  if (const unsigned chosen = chosen_thread_count.load(std::memory_order_relaxed)) return chosen;
  static const unsigned cores = os::usable_cores();
  return cores;
}

// Spins in place of a sleep, and returns whether `ready` came true. While a job is under way its last blocks
// are running, and the next job often follows at once; after that, this lasts about as long as a wake takes.
template <class Condition>
bool spin_until(Condition ready) {
  using namespace std::chrono_literals;
  const auto began = std::chrono::steady_clock::now();
  for (auto last_busy = began; !ready(); std::this_thread::yield()) {
    const auto now = std::chrono::steady_clock::now();
    if (jobs_under_way.load(std::memory_order_relaxed) != 0) last_busy = now;
    if (now - last_busy > 50us || now - began > 1ms) return false;
  }
  return true;
}

}  // namespace

class WorkerPool {
 public:
  // Never destroyed. A forked child has none of the threads, so it starts over in the same place.
  static WorkerPool& instance() {
    static WorkerPool* const pool = [] {
      os::at_fork(nullptr, nullptr, [] {
        new (&instance()) WorkerPool;
        jobs_under_way = 0;
      });
      return new WorkerPool;
    }();
    return *pool;
  }

  void offer(SharedJob& job, unsigned wanted) {
    {
      const std::lock_guard lock(mutex_);
      job.wanted_ = wanted;
      job.next_ = jobs_;
      jobs_ = &job;
      ++offers;
      ++jobs_under_way;
      unsigned total = 0;
      for (const SharedJob* open = jobs_; open; open = open->next_) total += open->wanted_;
      grow(std::min(total, pool_threads() - 1));
    }
    work_offered_.notify_one();
  }

  void withdraw(SharedJob& job) {
    {
      const std::lock_guard lock(mutex_);
      SharedJob** link = &jobs_;
      while (*link != &job) link = &(*link)->next_;
      *link = job.next_;
    }
    const auto deserted = [&] { return job.helpers_ == 0; };
    if (!spin_until(deserted)) {
      std::unique_lock lock(mutex_);
      helper_left_.wait(lock, deserted);
    }
    --jobs_under_way;
  }

  void stop() {
    std::vector<std::thread> leaving;
    {
      const std::lock_guard lock(mutex_);
      leaving.swap(threads_);
      ++generation_;
    }
    work_offered_.notify_all();
    for (std::thread& thread : leaving) thread.join();
  }

 private:
  void grow(unsigned size) {
    if (threads_.size() >= size) return;
    const SignalsBlocked blocked;
    try {
      while (threads_.size() < size) threads_.emplace_back(&WorkerPool::work, this, generation_);
    } catch (const std::exception&) {
      // The system allows no more threads. Jobs finish with the ones there are.
    }
  }

  SharedJob* neediest_job() const {
    SharedJob* best = nullptr;
    for (SharedJob* job = jobs_; job; job = job->next_)
      if (job->helpers_ < job->wanted_ && (!best || job->helpers_ < best->helpers_)) best = job;
    return best;
  }

  void work(std::uint64_t generation) {
    os::name_this_thread("cuore-worker");
    std::unique_lock lock(mutex_);
    while (generation == generation_) {
      if (SharedJob* job = neediest_job())
        help(*job, lock);
      else
        rest(generation, lock);
    }
  }

  void help(SharedJob& job, std::unique_lock<std::mutex>& lock) {
    ++job.helpers_;
    const bool needs_more = neediest_job() != nullptr;
    lock.unlock();
    // Workers wake each other, two apiece, so that the job's owner pays for only one.
    for (int woken = 0; needs_more && woken < 2; ++woken) work_offered_.notify_one();
    const bool unfinished = job.help();
    lock.lock();
    if (!unfinished) job.wanted_ = 0;
    // The owner may destroy the job as soon as this reaches zero.
    if (--job.helpers_ == 0) helper_left_.notify_all();
  }

  void rest(std::uint64_t generation, std::unique_lock<std::mutex>& lock) {
    const auto offered = [seen = offers.load()] { return offers != seen; };
    lock.unlock();
    spin_until(offered);
    lock.lock();
    if (!offered() && generation == generation_) work_offered_.wait(lock);
  }

  std::mutex mutex_;
  std::condition_variable work_offered_, helper_left_;
  std::vector<std::thread> threads_;
  SharedJob* jobs_ = nullptr;
  std::uint64_t generation_ = 0;  // a worker leaves when this is no longer the one that it started in
};

unsigned thread_count() { return current_partition.share_of(pool_threads()); }

void offer_job(SharedJob& job, unsigned wanted) { WorkerPool::instance().offer(job, wanted); }
void withdraw_job(SharedJob& job) { WorkerPool::instance().withdraw(job); }
std::uint64_t offer_count() { return offers.load(std::memory_order_relaxed); }

}  // namespace cuore::cpu::execution

namespace cuore::cpu {

void set_thread_count(unsigned threads) {
  if (execution::chosen_thread_count.exchange(threads) != threads) stop_workers();
}

void stop_workers() { execution::WorkerPool::instance().stop(); }

}  // namespace cuore::cpu
