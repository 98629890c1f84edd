// The CPU device: CUDA's streams, events and sticky faults, over queues and the executor.
#include <algorithm>
#include <cstring>
#include <system_error>
#include <vector>

#include "check/check.h"
#include "cpu/cpu_graphs.h"
#include "cpu/heap.h"
#include "cpu/queue.h"
#include "device.h"

namespace cuore::cpu {
namespace {

constexpr Status kIllegalAddress = 700, kLaunchTimeout = 702, kAssert = 710, kStackError = 714,
                 kMisalignedAddress = 716, kLaunchFailed = 719;

// A launch waits while its stream holds this many tasks, so that memory stays bounded.
constexpr std::uint64_t kQueueDepth = 4096;

// How long a wait lasts before its caller gets to look for Ctrl-C.
Clock::time_point next_check() { return Clock::now() + std::chrono::milliseconds(20); }

Status status_of(FaultKind kind) {
  switch (kind) {
    case FaultKind::IllegalAddress:
      return kIllegalAddress;
    case FaultKind::MisalignedAddress:
      return kMisalignedAddress;
    case FaultKind::Assert:
      return kAssert;
    case FaultKind::StackOverflow:
      return kStackError;
    case FaultKind::OutOfMemory:
      return kOutOfMemory;
    case FaultKind::Deadlock:
    case FaultKind::Cancelled:
      return kLaunchTimeout;
    default:
      return kLaunchFailed;
  }
}

std::atomic<std::uint64_t> streams_made = 0;

struct CpuStream {
  const std::uint64_t serial = ++streams_made;
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  unsigned flags = 0;
  int priority = 0;
  bool destroyed = false;

  Mark end() const { return {queue, queue->pushed()}; }
};

struct CpuEvent {
  bool timed;
  Mark mark;
  std::shared_ptr<Clock::time_point> time;  // each recording has its own, written before `mark` is reached
  check::Ticket ticket{};
};

// Events are recorded and read from any thread, and on any CPU device.
std::mutex event_mutex;

CpuEvent read_event(Handle event) {
  std::lock_guard lock(event_mutex);
  return *reinterpret_cast<CpuEvent*>(event);
}

struct alignas(16) ParameterChunk {
  std::byte bytes[16];
};

class CpuDevice final : public Device {
 public:
  CpuDevice(int ordinal_, std::size_t memory_bytes) : Device(ordinal_, true), heap_(memory_bytes) {
    streams_.push_back(std::make_unique<CpuStream>());
    legacy_ = streams_.front().get();
  }

  ~CpuDevice() override {
    cancel();
    for (const auto& stream : streams_) stream->queue->close();
  }

  Handle handle() const override { return reinterpret_cast<Handle>(this); }
  bool is_current() const override { return true; }
  Status make_current() override { return kSuccess; }

  Status launch(const Launch& launch, Handle stream) override {
    if (!await_room(stream)) return kNotReady;
    GridLaunch grid{};
    grid.kernel = reinterpret_cast<const KernelImage*>(launch.function);
    std::ranges::copy(launch.blocks, grid.grid);
    std::ranges::copy(launch.cluster.value_or(Dim3{1, 1, 1}), grid.cluster);
    grid.dynamic_shared_bytes = launch.shape.shared_bytes;
    grid.module_data = reinterpret_cast<std::byte*>(launch.module_data);
    grid.guarded = launch.guarded;
    grid.cooperative = launch.shape.cooperative;
    grid.explicit_cluster = launch.cluster.has_value();
    std::vector<ParameterChunk> packed(launch.packed.size() / sizeof(ParameterChunk) + 1);
    std::memcpy(packed.data(), launch.packed.data(), launch.packed.size());
    std::vector<Range> arrays(launch.arrays.begin(), launch.arrays.end());
    arrays.insert(arrays.end(), launch.inputs.begin(), launch.inputs.end());
    auto work = [this, grid, packed = std::move(packed), arrays = std::move(arrays),
                 writable = launch.arrays.size()] {
      GridLaunch complete = grid;
      complete.parameters = reinterpret_cast<const std::byte*>(packed.data());
      complete.arrays = std::span(arrays).first(writable);
      complete.inputs = std::span(arrays).subspan(writable);
      if (auto fault = run_grid(complete, cancelled_))
        fail(status_of(fault->kind), std::move(fault->message));
    };
    if (graphs_.is_capturing(stream)) [[unlikely]]
      return graphs_.add(stream, kernel_node(launch, std::move(work)));
    return submit(stream, std::move(work));
  }

  Status synchronize() override {
    const Status status = await(all_ends());
    if (check::is_on() && status != kNotReady) check::host_waited_for_device(this);
    return status;
  }

  Status synchronize_stream(Handle stream) override {
    CpuStream& target = find(stream);
    std::vector<Mark> marks = implicit_dependencies(target);
    marks.push_back(target.end());
    return await(marks, ticket(target));
  }

  Status synchronize_event(Handle handle) override {
    const CpuEvent event = read_event(handle);
    return await({event.mark}, event.ticket);
  }

  void cancel() override {
    cancelled_ = true;
    for (const Mark& mark : all_ends())
      while (!mark.await(Clock::now() + std::chrono::milliseconds(1))) interrupt_cancelled_grids();
    fail(kLaunchTimeout, "pending work was cancelled");
  }

  void clear_fault() override {
    std::lock_guard lock(mutex_);
    fault_message_.clear();
    cancelled_ = false;
    fault_status_ = kSuccess;
  }

  std::string fault_message() const override {
    std::lock_guard lock(mutex_);
    return fault_message_;
  }

  Status create_stream(Handle& stream, unsigned flags, int priority) override {
    std::lock_guard lock(mutex_);
    CpuStream& created = *streams_.emplace_back(std::make_unique<CpuStream>());
    created.flags = flags;
    created.priority = priority;
    stream = reinterpret_cast<Handle>(&created);
    return kSuccess;
  }

  Status describe_stream(Handle stream, unsigned& flags, int& priority) override {
    std::lock_guard lock(mutex_);
    const CpuStream* wanted =
        stream <= kPerThreadStream ? legacy_ : reinterpret_cast<const CpuStream*>(stream);
    if (std::ranges::none_of(streams_,
                             [&](const auto& known) { return known.get() == wanted && !known->destroyed; }))
      return kInvalidHandle;
    flags = wanted->flags;
    priority = wanted->priority;
    return kSuccess;
  }

  // A destroyed stream stays listed until its work is done, for `synchronize` to find.
  void destroy_stream(Handle stream) override {
    std::lock_guard lock(mutex_);
    find(stream).destroyed = true;
    find(stream).queue->close();
    std::erase_if(streams_, [](const auto& known) { return known->destroyed && known->queue->is_idle(); });
  }

  bool is_capturing(Handle stream) override { return graphs_.is_capturing(stream); }
  GraphDevice& graphs() override { return graphs_; }

  Status create_event(Handle& event, unsigned flags) override {
    event = reinterpret_cast<Handle>(new CpuEvent{!(flags & kUntimedEvent), {}, {}});
    return kSuccess;
  }

  void destroy_event(Handle event) override { delete reinterpret_cast<CpuEvent*>(event); }

  Status record_event(Handle handle, Handle stream) override {
    if (graphs_.record_event(handle, stream)) return kSuccess;
    CpuEvent& event = *reinterpret_cast<CpuEvent*>(handle);
    auto time = event.timed ? std::make_shared<Clock::time_point>() : nullptr;
    std::function<void()> stamp;
    if (time) stamp = [time] { *time = Clock::now(); };
    if (Status status = enqueue(find(stream), std::move(stamp))) return status;
    std::lock_guard lock(event_mutex);
    event.mark = find(stream).end();
    event.time = std::move(time);
    event.ticket = ticket(find(stream));
    return kSuccess;
  }

  Status query_event(Handle event) override {
    if (const CpuEvent state = read_event(event); state.mark.is_reached()) {
      if (state.ticket) check::host_waited(state.ticket);
      return fault_status_;
    }
    if (cancelled_) interrupt_cancelled_grids();
    return kNotReady;
  }

  Status await_event(Handle stream, Handle event) override {
    if (graphs_.await_event(stream, event)) return kSuccess;
    if (check::is_on()) check::stream_waits(identify(find(stream)), read_event(event).ticket);
    const Mark mark = read_event(event).mark;
    return mark.is_reached() || mark.queue == find(stream).queue ? kSuccess
                                                                 : enqueue(find(stream), waiting_for(mark));
  }

  Status elapsed_ms(float& ms, Handle start, Handle end) override {
    const CpuEvent first = read_event(start), last = read_event(end);
    if (!first.time || !last.time) return kInvalidHandle;
    if (!first.mark.is_reached() || !last.mark.is_reached()) return kNotReady;
    ms = std::chrono::duration<float, std::milli>(*last.time - *first.time).count();
    return fault_status_;
  }

  Status allocate(Address& address, std::size_t size, Handle, Handle) override {
    return allocate_pinned(address, size);
  }

  void free(Range memory, Handle, Handle stream) override {
    CpuStream& target = find(stream);
    if (target.queue->is_idle() && implicit_dependencies(target).empty()) return heap_.free(memory);
    enqueue(target, [this, memory] { heap_.free(memory); });
  }

  Status allocate_pinned(Address& address, std::size_t size) override {
    if (Status status = fault_status_) return status;
    address = heap_.allocate(size);
    return address ? kSuccess : kOutOfMemory;
  }

  void free_pinned(Range memory) override { heap_.free(memory); }
  Address map_host_memory(Range memory) override { return memory.begin; }

  Status copy(Address to, Address from, std::size_t size, Handle stream) override {
    return submit(stream, [=] {
      if (check::is_on()) check::note_transfer({to, to + size}, {from, from + size});
      std::memmove(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), size);
    });
  }

  Status fill(Address to, std::uint32_t pattern, unsigned width, std::size_t count, Handle stream) override {
    return submit(
        stream,
        [=] {
          if (check::is_on()) check::note_transfer({to, to + width * count}, {});
          if (width == 1)
            std::fill_n(reinterpret_cast<std::uint8_t*>(to), count, static_cast<std::uint8_t>(pattern));
          if (width == 2)
            std::fill_n(reinterpret_cast<std::uint16_t*>(to), count, static_cast<std::uint16_t>(pattern));
          if (width == 4) std::fill_n(reinterpret_cast<std::uint32_t*>(to), count, pattern);
        },
        Node::Kind::Fill);
  }

 private:
  // The per-thread default stream shares the legacy stream's queue, which orders all that it must.
  CpuStream& find(Handle stream) {
    return stream <= kPerThreadStream ? *legacy_ : *reinterpret_cast<CpuStream*>(stream);
  }

  check::StreamId identify(const CpuStream& stream) const {
    using Kind = check::StreamId::Kind;
    return {this, stream.serial,
            &stream == legacy_                  ? Kind::Legacy
            : stream.flags & kNonBlockingStream ? Kind::NonBlocking
                                                : Kind::Blocking};
  }

  check::Ticket ticket(const CpuStream& stream) const {
    return check::is_on() ? check::enqueue(identify(stream)) : nullptr;
  }

  std::vector<Mark> all_ends() {
    std::lock_guard lock(mutex_);
    std::vector<Mark> marks;
    for (const auto& stream : streams_) marks.push_back(stream->end());
    return marks;
  }

  // The legacy stream and the blocking streams wait for each other's earlier work.
  std::vector<Mark> implicit_dependencies(const CpuStream& stream) {
    std::vector<Mark> marks;
    if (stream.flags & kNonBlockingStream) return marks;
    std::lock_guard lock(mutex_);
    for (const auto& other : streams_) {
      const bool ordered = &stream == legacy_ ? !(other->flags & kNonBlockingStream) : other.get() == legacy_;
      if (ordered && other.get() != &stream && !other->queue->is_idle()) marks.push_back(other->end());
    }
    return marks;
  }

  std::function<void()> waiting_for(Mark mark) {
    return [this, mark = std::move(mark)] {
      // Another device's work may never end, so cancelling this device gives up on it.
      while (!mark.await(next_check()))
        if (cancelled_ && !owns(*mark.queue)) return;
    };
  }

  bool owns(const Queue& queue) {
    std::lock_guard lock(mutex_);
    return std::ranges::any_of(streams_, [&](const auto& stream) { return stream->queue.get() == &queue; });
  }

  // Bookkeeping, which runs even after a fault. An empty task only takes on the stream's dependencies.
  Status enqueue(CpuStream& stream, std::function<void()> task) try {
    for (Mark& mark : implicit_dependencies(stream)) stream.queue->push(waiting_for(std::move(mark)));
    if (task) stream.queue->push(std::move(task));
    return kSuccess;
  } catch (const std::system_error&) {
    return kOutOfMemory;
  }

  // False if the stream is still too full after a while.
  bool await_room(Handle stream) {
    Queue& queue = *find(stream).queue;
    const std::uint64_t finished = queue.finished(), pushed = queue.pushed();
    return pushed - finished < kQueueDepth || fault_status_ ||
           queue.await(pushed - kQueueDepth / 2, next_check());
  }

  // The user's work, which a fault refuses or skips. A capture takes it as a node of that `kind`.
  template <class Work>
  Status submit(Handle stream, Work work, Node::Kind kind = Node::Kind::Copy) {
    if (Status status = fault_status_) return status;
    if (graphs_.is_capturing(stream)) [[unlikely]]
      return graphs_.add(stream, {.kind = kind, .work = std::move(work)});
    if (check::is_on()) [[unlikely]] {
      return enqueue(find(stream), [this, work = std::move(work), place = ticket(find(stream))]() mutable {
        const check::Running running(place);
        if (!cancelled_) work();
      });
    }
    return enqueue(find(stream), [this, work = std::move(work)]() mutable {
      if (!cancelled_) work();
    });
  }

  // A fault is reported only once the awaited work has ended, so that its memory may then be let go.
  Status await(const std::vector<Mark>& marks, const check::Ticket& place = nullptr) {
    const auto deadline = next_check();
    for (const Mark& mark : marks) {
      if (mark.await(deadline)) continue;
      if (cancelled_) interrupt_cancelled_grids();
      return kNotReady;
    }
    if (place) check::host_waited(place);
    return check::findings_wait ? check::kFindingsStatus : fault_status_.load();
  }

  // Keeps the first fault, and ends the device's other kernels as a GPU would.
  void fail(Status status, std::string message) {
    std::lock_guard lock(mutex_);
    if (fault_status_) return;
    fault_message_ = std::move(message);
    fault_status_ = status;
    cancelled_ = true;
  }

  Heap heap_;
  mutable std::mutex mutex_;  // guards `streams_` and `fault_message_`
  std::vector<std::unique_ptr<CpuStream>> streams_;
  CpuStream* legacy_;
  std::string fault_message_;
  std::atomic<Status> fault_status_{kSuccess};
  std::atomic<bool> cancelled_{false};
  CpuGraphs graphs_{*this,
                    [this](Handle stream, std::function<void()> work) {
                      return await_room(stream) ? submit(stream, std::move(work)) : kNotReady;
                    },
                    cancelled_};
};

}  // namespace
}  // namespace cuore::cpu

std::unique_ptr<cuore::Device> cuore::open_cpu(int ordinal, std::size_t memory_bytes) {
  return std::make_unique<cpu::CpuDevice>(ordinal, memory_bytes);
}
