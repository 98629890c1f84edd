// Tasks that run in order, beside the host and other queues: one stream of the CPU device.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

namespace cuore::cpu {

using Clock = std::chrono::steady_clock;

class Queue;

// The threads that serve one device's queues. A queue has one only while it can run, so a stream that is
// idle, or that waits for another, costs the host's scheduler nothing.
class QueueThreads : public std::enable_shared_from_this<QueueThreads> {
 public:
  // Throws std::system_error if it needs a new thread and cannot start one.
  void start(std::shared_ptr<Queue> queue);
  // The same, from one of these threads. That takes the queue in its turn if no other can.
  void resume(std::shared_ptr<Queue> queue);
  // Lets the idle threads end.
  void close();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable has_queue_;
  std::deque<std::shared_ptr<Queue>> ready_;
  std::size_t idle_ = 0;
  bool closed_ = false;
};

// The end of the work that a queue held at some time.
struct Mark {
  std::shared_ptr<Queue> queue;
  std::uint64_t count = 0;

  bool is_reached() const;
  bool await(Clock::time_point deadline) const;
};

class Queue : public std::enable_shared_from_this<Queue> {
 public:
  explicit Queue(std::shared_ptr<QueueThreads> threads) : threads_(std::move(threads)) {}

  // These throw std::system_error if the queue needs a thread and cannot have one.
  void push(std::function<void()> work) { add({std::move(work), {}}); }
  // Holds the later tasks until `mark`, which is of the same device, is reached.
  void push_wait(Mark mark) { add({{}, std::move(mark)}); }

  bool is_of(const QueueThreads& threads) const { return threads_.get() == &threads; }
  std::uint64_t pushed() const { return pushed_.load(); }
  std::uint64_t finished() const { return finished_.load(); }
  bool is_idle() const { return finished() >= pushed(); }

  // Whether the first `count` tasks finished before `deadline`.
  bool await(std::uint64_t count, Clock::time_point deadline);

 private:
  friend class QueueThreads;

  struct Task {
    std::function<void()> work;
    Mark awaited;  // if there is no work
  };

  void add(Task task);
  // Runs tasks until there is none, or until one must wait.
  void serve();
  // Has this queue resumed when `mark` is reached. False if that is so already.
  bool park(Mark mark);
  void finish_task();

  const std::shared_ptr<QueueThreads> threads_;
  std::mutex mutex_;  // guards `tasks_` and `is_started_`
  std::deque<Task> tasks_;
  std::deque<Task> batch_;   // those that the serving thread has taken
  bool is_started_ = false;  // it has a thread, or is parked
  std::atomic<std::uint64_t> pushed_{0}, finished_{0};

  std::mutex waiters_mutex_;  // no other is taken under it
  std::condition_variable has_finished_;
  std::multimap<std::uint64_t, std::shared_ptr<Queue>> parked_;  // by the count that each awaits
  std::atomic<std::uint64_t> first_awaited_{UINT64_MAX};         // the least that a thread or a queue does
};

inline bool Mark::is_reached() const { return !queue || queue->finished() >= count; }
inline bool Mark::await(Clock::time_point deadline) const { return !queue || queue->await(count, deadline); }

}  // namespace cuore::cpu
