// Tasks that run in order on a thread of their own: one stream of the CPU device.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace cuore::cpu {

using Clock = std::chrono::steady_clock;

class Queue : public std::enable_shared_from_this<Queue> {
 public:
  // The thread starts with the first task. Throws std::system_error if it cannot.
  void push(std::function<void()> task);

  // Lets the thread end once it has run every task.
  void close();

  std::uint64_t pushed() const { return pushed_.load(); }
  std::uint64_t finished() const { return finished_.load(); }
  bool is_idle() const { return finished() >= pushed(); }

  // Whether the first `count` tasks finished before `deadline`.
  bool await(std::uint64_t count, Clock::time_point deadline);

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable has_task_, has_finished_;
  std::deque<std::function<void()>> tasks_;
  std::atomic<std::uint64_t> pushed_{0}, finished_{0};
  std::atomic<std::uint64_t> first_awaited_{UINT64_MAX};  // the least count that a sleeping thread awaits
  bool running_ = false, closed_ = false;
};

// The end of the work that a queue held at some time.
struct Mark {
  std::shared_ptr<Queue> queue;
  std::uint64_t count = 0;

  bool is_reached() const { return !queue || queue->finished() >= count; }
  bool await(Clock::time_point deadline) const { return !queue || queue->await(count, deadline); }
};

}  // namespace cuore::cpu
