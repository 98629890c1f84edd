#include "cpu/device/queue.h"

#include <algorithm>
#include <thread>

namespace cuore::cpu {
namespace {

// A stream's thread, and the memory that it keeps for kernels, last no longer than this without work.
constexpr auto kLongestIdle = std::chrono::seconds(5);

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

void Queue::push(std::function<void()> task) {
  {
    std::lock_guard lock(mutex_);
    if (!running_) {
      std::thread([self = shared_from_this()] { self->serve(); }).detach();
      running_ = true;
    }
    tasks_.push_back(std::move(task));
    ++pushed_;
  }
  has_task_.notify_one();
}

void Queue::close() {
  std::lock_guard lock(mutex_);
  closed_ = true;
  has_task_.notify_one();
}

bool Queue::await(std::uint64_t count, Clock::time_point deadline) {
  const auto reached = [&] { return finished() >= count; };
  if (poll_briefly(reached)) return true;
  std::unique_lock lock(mutex_);
  return has_finished_.wait_until(lock, deadline, [&] {
    first_awaited_ = std::min(first_awaited_.load(), count);
    return reached();
  });
}

void Queue::serve() {
  std::deque<std::function<void()>> batch;
  for (;;) {
    poll_briefly([&] { return !is_idle(); });
    {
      std::unique_lock lock(mutex_);
      has_task_.wait_for(lock, kLongestIdle, [&] { return closed_ || !tasks_.empty(); });
      if (tasks_.empty()) {
        running_ = false;
        return;
      }
      batch.swap(tasks_);
    }
    while (!batch.empty()) {
      batch.front()();
      batch.pop_front();
      if (++finished_ >= first_awaited_) {
        std::lock_guard lock(mutex_);
        first_awaited_ = UINT64_MAX;
        has_finished_.notify_all();
      }
    }
  }
}

}  // namespace cuore::cpu
