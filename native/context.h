// An open device and its streams, with the books that keep objects alive until the device is done with them.
// The GIL guards all of it.
#pragma once

#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "block_cache.h"
#include "device.h"
#include "host_call_gate.h"
#include "python.h"

namespace cuore {

class Capture;
class Timeline;

class Context : public std::enable_shared_from_this<Context> {
 public:
  // `raise_status(status, action, fault_message)` raises the backend's error.
  Context(std::unique_ptr<Device> device, Ref raise_status);
  ~Context();

  // The device outlives `close` for as long as any stream, event or memory refers to this context.
  Device& device() const { return *device_; }

  HostCallGate& host_call_gate() { return host_call_gate_; }

  // The runtime's `Context`, until `close`.
  Ref owner;
  // Where device memory comes from by default; 0 if the device has no pools.
  Handle pool = 0;
  BlockCache cache;
  // The last stream that a launch took from its arrays' library, kept since the next is likely to want it.
  std::shared_ptr<Timeline> recent_timeline;

  // False in a child process, which must leave its parent's device alone.
  bool is_own() const;
  bool is_open() const { return !closed_ && is_own(); }
  // As `is_open`, but true until `close` has awaited the pending work, while other threads may be freeing
  // memory.
  bool may_be_working() const { return !stopped_ && is_own(); }
  void require_open() const {
    if (!is_open()) [[unlikely]]
      raise_unusable();
  }

  void check(Status status, const char* action) const {
    if (status != kSuccess) [[unlikely]]
      raise_status(status, action);
  }

  // Runs a blocking call of the device without the GIL. If a signal's handler raises meanwhile, the device's
  // work is cancelled before that error propagates.
  template <class Call>
  Status block_on(Call call) {
    const bool was_closed = closed_;
    for (;;) {
      Status status;
      {
        ReleasedGil released;
        status = call();
      }
      if (closed_ != was_closed) [[unlikely]]
        await_late_work();
      if (status != kNotReady) [[likely]]
        return status;
      check_signals();
    }
  }

  // The captures under way on this device's streams.
  std::vector<Capture*> captures;
  void abandon_captures();

  // Whether this thread is running a stream's host function, which must not wait for the device.
  static inline thread_local bool is_in_host_call = false;
  static void require_outside_host_call();
  // How many Python host functions are under way.
  static inline int host_calls = 0;

  // Runs a call that is brief unless a GPU's stream is full. What fills it may be waiting for a host
  // function, and that for the GIL, so the call goes without the GIL once any GPU has been given one.
  static inline bool gpus_have_host_calls = false;
  template <class Call>
  static auto enqueue(Call call) {
    if (!gpus_have_host_calls) [[likely]]
      return call();
    ReleasedGil released;
    return call();
  }

  void synchronize();
  void reset();
  // Awaits pending work and lets go of all that it held. Faults are not raised.
  void close();

  // The one timeline of a stream; `owned` says to destroy the stream with it.
  std::shared_ptr<Timeline> timeline(Handle stream, bool owned = false);
  bool has_timeline(Handle stream) const { return timelines_.contains(stream); }
  const std::shared_ptr<Timeline>& default_timeline() const { return default_timeline_; }

  // Untimed events are recycled, since making one costs as much as recording it.
  Status take_event(Handle& event);
  void recycle_event(Handle event);

  // Orders later work on `waiter`, a stream of `waiting`, after the present work of this context's `stream`.
  // It keeps out of captures: no graph gains an edge by it, and no stream is drawn in.
  Status order(Handle stream, Context& waiting, Handle waiter);
  // The same for two streams of one backend, as the driver's events do it.
  Status order_by_event(Handle stream, Context& waiting, Handle waiter);
  // Each stream's handle, with a count that grows whenever work is enqueued on it.
  std::vector<std::pair<Handle, std::uint64_t>> work_counts() const;

  // The context that this thread chose, if it is still the driver's current one.
  static Context* chosen();
  // The same, but the runtime chooses and opens one if need be.
  static Context& current();
  void choose();
  static void forget_choices();

 private:
  friend class Timeline;

  // Objects that may go once `event` has passed.
  struct Fence {
    Handle event;
    std::vector<Ref> objects;
    std::weak_ptr<Timeline> stream;
    std::uint64_t work;  // the stream's last before the event
  };

  [[noreturn]] void raise_unusable() const;
  [[noreturn]] void raise_status(Status status, const char* action) const;
  void check_signals();
  // Another thread has closed the context, perhaps before this one's work was enqueued.
  void await_late_work();
  bool is_captured(Handle stream) const;
  Status drain();
  void release_passed_fences();
  std::vector<std::shared_ptr<Timeline>> live_timelines() const;

  std::unique_ptr<Device> device_;
  HostCallGate host_call_gate_{*device_};
  Ref raise_status_;
  const unsigned fork_count_;
  bool closed_ = false, stopped_ = false;
  std::unordered_map<Handle, std::weak_ptr<Timeline>> timelines_;
  std::shared_ptr<Timeline> default_timeline_;
  std::deque<Fence> fences_;
  std::vector<Ref> unfenced_;  // objects that must wait for the whole device
  std::vector<Handle> spare_events_;
};

// One stream. Streams and buffers share it, so its handle lasts while any memory must still be freed on it.
class Timeline : public std::enable_shared_from_this<Timeline> {
 public:
  Timeline(std::shared_ptr<Context> context_, Handle handle_, bool owned)
      : context(std::move(context_)), handle(handle_), owned_(owned) {}
  ~Timeline();

  const std::shared_ptr<Context> context;
  const Handle handle;
  Ref lender;  // the foreign object whose stream this is

  // Where this stream's work is booked. The per-thread stream's handle means another stream on each thread,
  // so its work is booked on the legacy stream, which waits for them all.
  Timeline& books() {
    return handle == kPerThreadStream && context->is_open() ? *context->default_timeline() : *this;
  }

  // The capture of cuore's that is taking this stream's work, if any. All earlier work has then ended.
  Capture* capture() const { return capture_; }

  // Numbers work that has just been enqueued.
  std::uint64_t advance() { return ++enqueued_; }
  bool may_be_pending(std::uint64_t work) const { return work > finished_ && context->may_be_working(); }

  // Keeps `object`, which owns about `bytes` of memory, alive for the work enqueued so far.
  void hold(PyObject* object, std::size_t bytes) {
    if (capture_) [[unlikely]]
      return hold_new(object, bytes);
    for (const Held& held : held_)
      if (held.object.get() == object) return;
    hold_new(object, bytes);
  }

  // For when its Stream ends. What it holds may refer back to it, so that goes to the context to await the
  // work.
  void hand_over_held() {
    if (owned_ && context->is_open()) fence(std::exchange(held_, {}));
  }

  // Returns the stream's status, and throws only if a signal's handler raised.
  Status drain();
  void synchronize();

 private:
  friend class Capture;
  friend class Context;

  struct Held {
    Ref object;
    std::size_t bytes;
  };

  void hold_new(PyObject* object, std::size_t bytes);
  void fence(std::vector<Held> objects);

  const bool owned_;
  Capture* capture_ = nullptr;
  std::uint64_t enqueued_ = 0, finished_ = 0;
  std::vector<Held> held_;
};

void watch_for_forks();

}  // namespace cuore
