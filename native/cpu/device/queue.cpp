#include "cpu/device/queue.h"

#include <algorithm>
#include <system_error>
#include <thread>
#include <vector>

namespace cuore::cpu {
namespace {

// A thread, and the memory that it keeps for kernels, last no longer than this without work.
constexpr auto kLongestIdle = std::chrono::seconds(5);
constexpr std::size_t kMostIdleThreads = 16;

// Sleeping and waking cost more than a tiny kernel does, so both sides poll briefly first. They yield as
// they poll, because the thread that they wait for may need this very core.
template <class Condition>
bool poll_briefly(Condition holds) {
  if (holds()) return true;
  const auto end = Clock::now() + std::chrono::microseconds(50);
  do {
    std::this_thread::yield();
    if (holds()) return true;
  } while (Clock::now() < end);
  return false;
}

}  // namespace

void QueueThreads::start(std::shared_ptr<Queue> queue) {
  {
    std::lock_guard lock(mutex_);
    if (ready_.size() >= idle_) std::thread([self = shared_from_this()] { self->work(); }).detach();
    ready_.push_back(std::move(queue));
  }
  has_queue_.notify_one();
}

void QueueThreads::resume(std::shared_ptr<Queue> queue) try {
  start(queue);
} catch (const std::system_error&) {
  std::lock_guard lock(mutex_);
  ready_.push_back(std::move(queue));
}

void QueueThreads::close() {
  std::lock_guard lock(mutex_);
  closed_ = true;
  has_queue_.notify_all();
}

void QueueThreads::work() {
  for (;;) {
    std::unique_lock lock(mutex_);
    if (ready_.empty() && idle_ < kMostIdleThreads) {
      ++idle_;
      has_queue_.wait_for(lock, kLongestIdle, [&] { return closed_ || !ready_.empty(); });
      --idle_;
    }
    if (ready_.empty()) return;
    const auto queue = std::move(ready_.front());
    ready_.pop_front();
    lock.unlock();
    queue->serve();
  }
}

void Queue::add(Task task) {
  std::lock_guard lock(mutex_);
  if (!is_started_) {
    if (task.work || !park(task.awaited)) threads_->start(shared_from_this());
    is_started_ = true;
  }
  tasks_.push_back(std::move(task));
  ++pushed_;
}

bool Queue::await(std::uint64_t count, Clock::time_point deadline) {
  const auto reached = [&] { return finished() >= count; };
  if (poll_briefly(reached)) return true;
  std::unique_lock lock(waiters_mutex_);
  return has_finished_.wait_until(lock, deadline, [&] {
    first_awaited_ = std::min(first_awaited_.load(), count);
    return reached();
  });
}

void Queue::serve() {
  for (;;) {
    for (; !batch_.empty(); batch_.pop_front(), finish_task()) {
      const Task& task = batch_.front();
      if (task.work)
        task.work();
      else if (!poll_briefly([&] { return task.awaited.is_reached(); }) && park(task.awaited))
        return;  // Another thread may be serving this queue already.
    }
    poll_briefly([&] { return !is_idle(); });
    std::lock_guard lock(mutex_);
    if (tasks_.empty()) {
      is_started_ = false;
      return;
    }
    batch_.swap(tasks_);
  }
}

bool Queue::park(const Mark mark) {
  if (!mark.queue) return false;
  Queue& other = *mark.queue;
  std::lock_guard lock(other.waiters_mutex_);
  other.first_awaited_ = std::min(other.first_awaited_.load(), mark.count);
  if (mark.is_reached()) return false;
  other.parked_.emplace(mark.count, shared_from_this());
  return true;
}

void Queue::finish_task() {
  const std::uint64_t count = ++finished_;
  if (count < first_awaited_) return;
  std::vector<std::shared_ptr<Queue>> due;
  {
    std::lock_guard lock(waiters_mutex_);
    for (; !parked_.empty() && parked_.begin()->first <= count; parked_.erase(parked_.begin()))
      due.push_back(std::move(parked_.begin()->second));
    first_awaited_ = parked_.empty() ? UINT64_MAX : parked_.begin()->first;
    has_finished_.notify_all();
  }
  for (auto& queue : due) threads_->resume(std::move(queue));
}

}  // namespace cuore::cpu
