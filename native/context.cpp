#include "context.h"

#include <pthread.h>

#include <algorithm>

#include "capture.h"
#include "check/check.h"

namespace cuore {
namespace {

// Recording an event costs a good part of a launch, so held objects get one only when there are this many, or
// when those that nobody else refers to own this much memory.
constexpr std::size_t kMostHeld = 64, kMostOrphanedBytes = 1 << 20;
constexpr std::size_t kMostSpareEvents = 256;

unsigned fork_count = 0;

// A choice is void once any context has closed, so it never points at a dead one.
unsigned choice_epoch = 1;
thread_local struct {
  Context* context;
  unsigned epoch;
} choice;

}  // namespace

void watch_for_forks() {
  pthread_atfork(nullptr, nullptr, [] {
    ++fork_count;
    ++choice_epoch;
  });
}

Context::Context(std::unique_ptr<Device> device, Ref raise_status)
    : device_(std::move(device)), raise_status_(std::move(raise_status)), fork_count_(fork_count) {}

Context::~Context() {
  if (!is_own()) {
    std::ignore = device_.release();
    return;
  }
  for (Handle event : spare_events_) device_->destroy_event(event);
  host_call_gate_.forget_all();
}

bool Context::is_own() const { return fork_count_ == fork_count; }

void Context::raise_unusable() const {
  if (is_own())
    raise_cuore("DeinitializedError", "this object was made before the last cuore.deinit(); make a new one",
                4, "CUDA_ERROR_DEINITIALIZED");
  raise_cuore(
      "NotInitializedError",
      "this object belongs to the process that forked this one; start processes with the 'spawn' method", 3,
      "CUDA_ERROR_NOT_INITIALIZED");
}

void Context::raise_status(Status status, const char* action) const {
  const std::string fault = device_->fault_message();
  Ref::take(PyObject_CallFunction(raise_status_.get(), "isN", status, action,
                                  PyUnicode_DecodeUTF8(fault.data(), std::ssize(fault), "replace")));
  raise(PyExc_SystemError, "a backend did not raise for a failing status");
}

void Context::await_late_work() {
  block_on([&] { return device_->synchronize(); });
}

void Context::check_signals() {
  if (host_calls && is_finalizing())
    raise(PyExc_RuntimeError, "the device awaits a host function that Python stopped at exit");
  if (PyErr_CheckSignals() == 0) return;
  {
    ReleasedGil released;
    device_->cancel();
  }
  throw PythonError();
}

std::vector<std::shared_ptr<Timeline>> Context::live_timelines() const {
  std::vector<std::shared_ptr<Timeline>> live;
  for (const auto& entry : timelines_)
    if (auto timeline = entry.second.lock()) live.push_back(std::move(timeline));
  return live;
}

// What is held is taken before the wait, since other threads may add to it meanwhile.
Status Context::drain() {
  const auto timelines = live_timelines();
  std::vector<std::uint64_t> enqueued;
  std::vector<Ref> released = std::exchange(unfenced_, {});
  for (const auto& timeline : timelines) {
    enqueued.push_back(timeline->enqueued_);
    for (Timeline::Held& held : std::exchange(timeline->held_, {}))
      released.push_back(std::move(held.object));
  }
  const Status status = block_on([&] { return device_->synchronize(); });
  if (status != kSuccess && !device_->is_host) {
    std::ranges::move(released, std::back_inserter(unfenced_));  // a GPU may have refused to wait
    return status;
  }
  for (std::size_t i = 0; i < timelines.size(); ++i)
    timelines[i]->finished_ = std::max(timelines[i]->finished_, enqueued[i]);
  release_passed_fences();
  return status;
}

void Context::abandon_captures() {
  while (!captures.empty()) captures.back()->definition.abandon();
}

void Context::require_outside_host_call() {
  if (is_in_host_call)
    raise_cuore("UnsupportedError", "a host function cannot use the device, which is waiting for it", 800,
                "CUDA_ERROR_NOT_PERMITTED");
}

void Context::synchronize() {
  require_open();
  require_outside_host_call();
  if (!captures.empty())
    raise_capture_error(
        "a device cannot be synchronised while a graph is building on it; synchronise a stream instead");
  check(drain(), "synchronising the device");
}

void Context::reset() {
  require_open();
  require_outside_host_call();
  abandon_captures();
  {
    ReleasedGil released;
    device_->cancel();
  }
  device_->clear_fault();
  if (const Status status = drain(); status != cuore::check::kFindingsStatus)
    check(status, "resetting the device");
}

void Context::close() {
  if (!is_open()) return;
  require_outside_host_call();
  const auto self = shared_from_this();
  abandon_captures();
  cache.release_all();
  closed_ = true;
  forget_choices();
  const auto let_go = [&] {
    stopped_ = true;
    for (Fence& fence : std::exchange(fences_, {})) recycle_event(fence.event);
    std::exchange(unfenced_, {});
    std::exchange(recent_timeline, {});
    std::exchange(default_timeline_, {});
    owner = {};
  };
  try {
    drain();
  } catch (const PythonError&) {
    let_go();
    throw;
  }
  let_go();
}

std::shared_ptr<Timeline> Context::timeline(Handle stream, bool owned) {
  if (stream == 0) stream = kLegacyStream;
  std::weak_ptr<Timeline>& entry = timelines_[stream];
  auto found = owned ? nullptr : entry.lock();
  if (!found) entry = found = std::make_shared<Timeline>(shared_from_this(), stream, owned);
  if (stream == kLegacyStream) default_timeline_ = found;
  return found;
}

Status Context::take_event(Handle& event) {
  if (spare_events_.empty()) return device_->create_event(event, kUntimedEvent);
  event = spare_events_.back();
  spare_events_.pop_back();
  return kSuccess;
}

void Context::recycle_event(Handle event) {
  if (spare_events_.size() < kMostSpareEvents) return spare_events_.push_back(event);
  device_->destroy_event(event);
}

std::vector<std::pair<Handle, std::uint64_t>> Context::work_counts() const {
  std::vector<std::pair<Handle, std::uint64_t>> counts;
  for (const auto& timeline : live_timelines()) counts.emplace_back(timeline->handle, timeline->enqueued_);
  return counts;
}

bool Context::is_captured(Handle stream) const {
  if (captures.empty()) [[likely]]
    return false;
  const auto found = timelines_.find(stream);
  const auto timeline = found == timelines_.end() ? nullptr : found->second.lock();
  return timeline && timeline->capture();
}

Status Context::order(Handle stream, Context& waiting, Handle waiter) {
  if (is_captured(stream)) return kSuccess;
  if (device_->is_host != waiting.device_->is_host || waiting.is_captured(waiter))
    return block_on([&] { return device_->synchronize_stream(stream); });
  return order_by_event(stream, waiting, waiter);
}

Status Context::order_by_event(Handle stream, Context& waiting, Handle waiter) {
  Handle event = 0;
  if (Status status = take_event(event)) return status;
  const Status status = enqueue([&] {
    const Status recorded = device_->record_event(event, stream);
    return recorded == kSuccess ? waiting.device_->await_event(waiter, event) : recorded;
  });
  recycle_event(event);
  return status;
}

// Letting go of an object can run any Python code, so each fence leaves the list before it dies.
void Context::release_passed_fences() {
  std::vector<Fence> passed;
  std::size_t pending = 0;
  for (auto fence = fences_.begin(); fence != fences_.end() && pending < 4;) {
    if (device_->query_event(fence->event) == kNotReady) {
      ++pending, ++fence;
      continue;
    }
    if (const auto stream = fence->stream.lock())
      stream->finished_ = std::max(stream->finished_, fence->work);
    recycle_event(fence->event);
    passed.push_back(std::move(*fence));
    fence = fences_.erase(fence);
  }
}

Context* Context::chosen() {
  return choice.epoch == choice_epoch && choice.context->device_->is_current() ? choice.context : nullptr;
}

Context& Context::current() {
  if (Context* context = chosen()) [[likely]]
    return *context;
  call(hooks.current_context);
  if (choice.epoch != choice_epoch)
    raise_cuore("DeinitializedError", "another thread called cuore.deinit()", 4, "CUDA_ERROR_DEINITIALIZED");
  return *choice.context;
}

void Context::choose() {
  require_open();
  choice = {this, choice_epoch};
}

void Context::forget_choices() { ++choice_epoch; }

Timeline::~Timeline() {
  if (!context->is_own()) return;
  context->cache.release(*this);
  if (const auto entry = context->timelines_.find(handle);
      entry != context->timelines_.end() && entry->second.expired())
    context->timelines_.erase(entry);
  if (context->is_open()) fence(std::exchange(held_, {}));
  if (owned_) context->device().destroy_stream(handle);
}

void Timeline::hold_new(PyObject* object, std::size_t bytes) {
  if (capture_) return capture_->keep(object);
  const auto is_orphan = [](const Held& held) { return Py_REFCNT(held.object.get()) == 1; };
  std::size_t orphaned_bytes = 0;
  for (const Held& held : held_) orphaned_bytes += is_orphan(held) ? held.bytes : 0;
  std::vector<Held> earlier;
  if (held_.size() >= kMostHeld || orphaned_bytes >= kMostOrphanedBytes) earlier.swap(held_);
  held_.push_back({Ref::borrow(object), bytes});
  fence(std::move(earlier));
}

void Timeline::fence(std::vector<Held> objects) {
  if (objects.empty()) return;
  Context::Fence added{0, {}, weak_from_this(), enqueued_};
  for (Held& held : objects) added.objects.push_back(std::move(held.object));
  Device& device = context->device();
  // An event recorded during a capture would become part of the graph, and never pass.
  if (!device.is_capturing(handle) && context->take_event(added.event) == kSuccess) {
    if (Context::enqueue([&] { return device.record_event(added.event, handle); }) == kSuccess) {
      context->fences_.push_back(std::move(added));
      return context->release_passed_fences();
    }
    context->recycle_event(added.event);
  }
  std::ranges::move(added.objects, std::back_inserter(context->unfenced_));
}

void Timeline::synchronize() {
  Context::require_outside_host_call();
  if (capture_)
    raise_capture_error("a stream cannot be synchronised while it is being captured: its work has not run");
  context->check(drain(), "synchronising a stream");
}

Status Timeline::drain() {
  if (capture_) return kSuccess;
  const std::uint64_t enqueued = enqueued_;
  std::vector<Held> released = std::exchange(held_, {});
  Device& device = context->device();
  const Status status = context->block_on([&] { return device.synchronize_stream(handle); });
  if (status != kSuccess && !device.is_host) {
    std::ranges::move(released, std::back_inserter(held_));  // a GPU may have refused to wait
    return status;
  }
  finished_ = std::max(finished_, enqueued);
  if (!context->fences_.empty()) context->release_passed_fences();
  return status;
}

}  // namespace cuore
