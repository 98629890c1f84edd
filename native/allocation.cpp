// `Allocation`: taking memory, following the work that uses it, and giving it back.
#include <algorithm>
#include <map>
#include <tuple>

#include "buffer.h"
#include "stream.h"

namespace cuore {
namespace {

Allocation* first_unindexed = nullptr;

// Never destroyed: buffers are still freed while the process exits.
std::map<Address, Allocation*>& index() {
  static auto& by_address = *new std::map<Address, Allocation*>();
  return by_address;
}

// Cached blocks, and memory whose free is still in some stream, may make room for a second try.
template <class Allocate>
void allocate_or_raise(Context& context, std::size_t size, const char* source, Allocate allocate) {
  Status status = allocate();
  if (status == kOutOfMemory && context.captures.empty()) {
    PyGC_Collect();         // Python does not know that its garbage holds device memory
    context.synchronize();  // this lets go of what finished work held
    context.cache.release_all();
    context.synchronize();
    status = allocate();
  }
  if (status != kSuccess)
    context.check(status, ("allocating " + std::to_string(size) + " bytes " + source).c_str());
}

void require_same_backend(const Context& context, const Timeline& stream) {
  if (context.device().is_host != stream.context->device().is_host)
    raise_invalid_value(
        "memory of a GPU needs a GPU's stream, and memory of the CPU device needs one of its own");
}

Status allocate_on_device(Address& address, std::size_t size, Handle pool, Context& context,
                          const Timeline& stream) {
  Device& allocator = pool && !context.device().is_host ? stream.context->device() : context.device();
  return Context::enqueue([&] { return allocator.allocate(address, size, pool, stream.handle); });
}

Status allocate_from(Address& address, std::size_t size, const Pool& source, const Timeline& stream) {
  if (size > source.limit - source.used) return kOutOfMemory;
  if (source.handle || source.memory == Pool::Memory::Device)
    return allocate_on_device(address, size, source.handle, *source.context, stream);
  Device& device = source.context->device();
  ReleasedGil released;
  return source.memory == Pool::Memory::Pinned ? device.allocate_pinned(address, size)
                                               : device.allocate_managed(address, size);
}

std::shared_ptr<Timeline> home_for(std::shared_ptr<Timeline> stream) {
  return stream->handle == kPerThreadStream ? stream->books().shared_from_this() : std::move(stream);
}

bool overlap(Range one, Range other) {
  return std::max(one.begin, other.begin) < std::min(one.end, other.end);
}

Range bounds(Range one, Range other) {
  return one.begin == one.end ? other : Range{std::min(one.begin, other.begin), std::max(one.end, other.end)};
}

// Destroys `allocation` on the main thread, when that next runs Python.
void destroy_later(std::unique_ptr<Allocation> allocation) {
  static auto& waiting = *new std::vector<std::unique_ptr<Allocation>>();
  static bool is_scheduled = false;
  const auto destroy_all = [](void*) {
    is_scheduled = false;
    std::exchange(waiting, {});
    return 0;
  };
  waiting.push_back(std::move(allocation));
  is_scheduled = is_scheduled || Py_AddPendingCall(destroy_all, nullptr) == 0;
}

}  // namespace

std::shared_ptr<Allocation> Allocation::on_device(std::size_t size, Handle pool, Context& context,
                                                  std::shared_ptr<Timeline> stream) {
  require_same_backend(context, *stream);
  auto allocation = std::make_shared<Allocation>(Kind::Device);
  Address address = 0;
  if (size != 0)
    allocate_or_raise(context, size, pool ? "from a pool" : "of device memory",
                      [&] { return allocate_on_device(address, size, pool, context, *stream); });
  allocation->place(address, size, context);
  allocation->on_gpu = !context.device().is_host;
  allocation->pool = pool;
  allocation->home = home_for(std::move(stream));
  return allocation;
}

std::shared_ptr<Allocation> Allocation::from_pool(std::size_t size, std::shared_ptr<Pool> source,
                                                  std::shared_ptr<Timeline> stream) {
  Context& context = *source->context;
  require_same_backend(context, *stream);
  const bool is_legacy_pinned = !source->handle && source->memory == Pool::Memory::Pinned;
  if (stream->capture() && !is_legacy_pinned) [[unlikely]]
    return allocate_beside_capture(size, std::move(source), *stream);
  auto allocation = std::make_shared<Allocation>(is_legacy_pinned ? Kind::Pinned : Kind::Device);
  // What is allocated during a capture is the graph's. The legacy stream is never captured.
  allocation->may_be_cached_ = source->handle && (stream->handle == kLegacyStream ||
                                                  !stream->context->device().is_capturing(stream->handle));
  Address address = allocation->may_be_cached_ && size <= source->limit - source->used
                        ? context.cache.take(*source, *stream, size)
                        : 0;
  if (!address && size != 0) {
    const char* from = source->handle     ? "from a pool"
                       : is_legacy_pinned ? "of pinned memory"
                                          : "of device memory";
    allocate_or_raise(context, size, from, [&] { return allocate_from(address, size, *source, *stream); });
  }
  source->used += size;
  source->most_used = std::max(source->most_used, source->used);
  source->most_reserved = std::max(source->most_reserved, source->used + source->cached);
  allocation->place(address, size, context);
  allocation->on_gpu = !context.device().is_host && source->memory == Pool::Memory::Device;
  allocation->pool = source->handle;
  allocation->source = std::move(source);
  if (!is_legacy_pinned) allocation->home = home_for(std::move(stream));
  return allocation;
}

void Allocation::place(Address address, std::size_t bytes, Context& owner_context) {
  range = {address, address + bytes};
  context = owner_context.shared_from_this();
  on_cpu_device = owner_context.device().is_host;
  if (bytes == 0) return;
  link_ = &first_unindexed;
  next_unindexed_ = std::exchange(first_unindexed, this);
  if (next_unindexed_) next_unindexed_->link_ = &next_unindexed_;
}

void Allocation::unlist() {
  // Graphs can give one address to several allocations.
  if (std::exchange(is_indexed_, false))
    if (const auto entry = index().find(range.begin); entry != index().end() && entry->second == this)
      index().erase(entry);
  if (!link_) return;
  if (next_unindexed_) next_unindexed_->link_ = link_;
  *std::exchange(link_, nullptr) = next_unindexed_;
}

Allocation* Allocation::find(Address address) {
  while (Allocation* allocation = first_unindexed) {
    allocation->unlist();
    index()[allocation->range.begin] = allocation;
    allocation->is_indexed_ = true;
  }
  auto next = index().upper_bound(address);
  return next != index().begin() && address < (--next)->second->range.end ? next->second : nullptr;
}

Allocation::~Allocation() {
  unlist();
  // A host function may neither wait for its stream nor call the driver, so an heir gives the memory back.
  if (Context::is_in_host_call) [[unlikely]] {
    auto heir = std::make_unique<Allocation>(kind);
    const auto estate = [](Allocation& of) {
      return std::tie(of.range, of.context, of.pool, of.source, of.home, of.home_object, of.deallocate,
                      of.owner, of.uses_, of.may_be_cached_);
    };
    estate(*heir) = estate(*this);
    destroy_later(std::move(heir));
    return;
  }
  if (source) source->used -= size();
  SavedError saved;
  try {
    give_back();
  } catch (const PythonError&) {
    // Ctrl-C during a wait cannot propagate from here, so it is raised again at Python's next check.
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
      PyErr_SetInterrupt();
    else
      PyErr_WriteUnraisable(deallocate.get());
  }
}

void Allocation::give_back() {
  if ((context && !context->is_own()) || (home && !home->context->is_own())) return;
  if (kind == Kind::Borrowed) {
    await_uses(deallocate && home && home->context->is_open() ? home.get() : nullptr);
    if (deallocate) call(deallocate.get(), home_object ? home_object.get() : Py_None);
    return;
  }
  // The process's end frees it as well, without waiting for a host function that can no longer run.
  if (size() == 0 || is_finalizing()) return;
  Device& device = context->device();
  if (kind == Kind::Pinned) {
    await_uses(nullptr);
    ReleasedGil released;  // the driver waits for the whole device
    return context->host_call_gate().when_clear([&] { device.free_pinned(range); });
  }
  if (home->context == context && context->is_open() && pool) {
    await_uses(home.get());
    if (may_be_cached_) return context->cache.put(*source, *home, range);
    return Context::enqueue([&] { device.free(range, pool, home->handle); });
  }
  await_uses(nullptr);
  std::optional<ReleasedGil> released;  // the driver may wait for the whole device, and so for host functions
  if (!device.is_host) released.emplace();
  const auto free_now = [&] { device.free(range, pool, kLegacyStream); };
  pool ? free_now() : context->host_call_gate().when_clear(free_now);
}

void Allocation::Use::add(std::uint64_t later_work, Access access) {
  if (!stream->may_be_pending(work)) touched = written = {};
  work = std::max(work, later_work);
  touched = bounds(touched, access.range);
  if (access.writes) written = bounds(written, access.range);
  follower = nullptr;
}

void Allocation::use_new(Timeline& stream, std::uint64_t work, Access access) {
  std::vector<Use> earlier = std::exchange(uses_, {});
  for (Use& known : earlier)
    if (known.stream->may_be_pending(known.work)) uses_.push_back(std::move(known));
  uses_.emplace_back().stream = stream.shared_from_this();
  uses_.back().add(work, access);
}

bool Allocation::may_be_in_use() const {
  return std::ranges::any_of(uses_,
                             [](const Use& known) { return known.stream->may_be_pending(known.work); });
}

void Allocation::set_home(PyObject* stream) {
  const auto chosen = timeline_of(stream)->books().shared_from_this();
  // The free must still come after the allocation and whatever else the old stream holds.
  if (home && home != chosen) use(*home, home->advance());
  home = chosen;
  if (kind == Kind::Borrowed) home_object = Ref::borrow(stream);
}

// Failures are left for the next synchronisation to report: they are sticky.
void Allocation::await_uses(Timeline* consumer) {
  if (Context::host_calls) [[unlikely]]
    Context::require_outside_host_call();
  const auto await = [&](Timeline& stream) {
    if (consumer)
      stream.context->order(stream.handle, *consumer->context, consumer->handle);
    else
      stream.drain();
  };
  for (std::size_t i = 0; i < uses_.size(); ++i)
    if (uses_[i].stream.get() != consumer && uses_[i].stream->may_be_pending(uses_[i].work))
      await(*std::shared_ptr(uses_[i].stream));
  // Work on its own stream may reach the memory by address, which leaves no trace in `uses_`.
  if (kind != Kind::Borrowed && home && home.get() != consumer && home->context->may_be_working())
    await(*std::shared_ptr(home));
}

void Allocation::await_conflicts(Timeline& consumer, Access access) {
  if (pool && !std::exchange(is_birth_booked_, true)) use(*home, home->advance());
  for (std::size_t i = 0; i < uses_.size(); ++i) {
    const Use& known = uses_[i];
    if (known.stream.get() == &consumer || known.follower.get() == &consumer ||
        !known.stream->may_be_pending(known.work))
      continue;
    if (!overlap(access.range, access.writes ? known.touched : known.written)) continue;
    // A capture and the work outside it cannot wait for each other; whoever launches the graph orders that.
    const auto producer = known.stream;
    if (consumer.context->device().is_capturing(consumer.handle) ||
        producer->context->device().is_capturing(producer->handle))
      continue;
    const std::uint64_t work = known.work;
    producer->context->check(producer->context->order(producer->handle, *consumer.context, consumer.handle),
                             "waiting for an array's producer");
    // The per-thread stream's handle names another stream on each thread.
    if (i < uses_.size() && uses_[i].stream == producer && uses_[i].work == work &&
        consumer.handle != kPerThreadStream)
      uses_[i].follower = consumer.shared_from_this();
  }
}

}  // namespace cuore
