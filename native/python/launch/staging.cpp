#include "python/launch/staging.h"

#include <algorithm>
#include <cstring>

#include "python/arrays/view.h"
#include "python/objects/trace.h"

namespace cuore {
namespace {

// A copy keeps its address modulo the widest access, so that alignment faults do not depend on the backend.
constexpr Address kWidestAccess = 16;

// Copies the elements along `axis` and the axes after it, which lie alike at both addresses.
void copy_elements(View& view, std::size_t axis, std::byte* to, const std::byte* from) {
  if (axis == view.shape().size()) return void(std::memcpy(to, from, view.item_size));
  const auto length = static_cast<std::size_t>(view.shape()[axis]);
  const std::size_t step = static_cast<std::size_t>(view.strides()[axis]) * view.item_size;
  if (axis + 1 == view.shape().size() && step == view.item_size)
    return void(std::memcpy(to, from, length * step));
  for (std::size_t i = 0; i < length; ++i) copy_elements(view, axis + 1, to + i * step, from + i * step);
}

}  // namespace

Staging::Staging(Arguments& arguments, const std::shared_ptr<StreamState>& stream, const std::string& kernel)
    : stream_(*stream) {
  Context& context = *stream->context;
  const auto point = [&](const HostArray& array, Address address) {
    std::memcpy(array.slot, &address, sizeof address);
  };
  for (const HostArray& array : arguments.host_arrays) {
    if (array.range.begin == array.range.end) continue;
    if (const Address mapped = context.device().map_host_memory(array.range))
      point(array, mapped);
    else
      staged_.push_back({array, 0});
  }
  if (!staged_.empty() && context.device().is_capturing(stream->handle))
    raise_invalid_value(
        kernel + ": a pageable host array cannot be captured in a graph; pass device or pinned memory");

  std::ranges::sort(staged_, {}, [](const Staged& staged) { return staged.array.range.begin; });
  for (auto first = staged_.begin(); first != staged_.end();) {
    Range group = first->array.range;
    auto last = first + 1;
    for (; last != staged_.end() && last->array.range.begin < group.end; ++last)
      group.end = std::max(group.end, last->array.range.end);

    const std::size_t lead = group.begin % kWidestAccess, size = group.end - group.begin;
    const Address base =
        allocations_.emplace_back(Allocation::on_device(lead + size, context.pool, context, stream))
            ->range.begin +
        lead;
    copy(base, group.begin, size);
    for (; first != last; ++first)
      point(first->array, first->copy = base + (first->array.range.begin - group.begin));
  }
}

void Staging::copy_back() {
  // A copy to pageable memory would wait for the kernel inside the driver, where Ctrl-C cannot end it.
  Context& context = *stream_.context;
  if (!staged_.empty() && context.block_on([&] { return context.device().poll_stream(stream_.handle); }))
    stream_.synchronize();  // which raises the fault
  Address copied_to = 0;
  for (const auto& [array, source] : staged_) {
    const Address begin = std::max(array.range.begin, copied_to);
    if (!array.is_written || begin >= array.range.end) continue;
    if (array.view) {
      copy_elements_back({array, source});
      continue;
    }
    copy(begin, source + (begin - array.range.begin), array.range.end - begin);
    copied_to = array.range.end;
  }
}

// What lies between a strided array's elements is not the launch's: another thread may be writing it.
void Staging::copy_elements_back(const Staged& staged) {
  const Range range = staged.array.range;
  std::vector<std::byte> landed(range.end - range.begin);
  // A copy to pageable memory has ended when it returns.
  copy(reinterpret_cast<Address>(landed.data()), staged.copy, landed.size());
  copy_elements(Box<View>::of(staged.array.view), 0, reinterpret_cast<std::byte*>(range.begin),
                landed.data());
}

void Staging::copy(Address to, Address from, std::size_t size) {
  Context& context = *stream_.context;
  const Traced traced(stream_, "copy", size);
  context.check(context.block_on([&] { return context.device().copy(to, from, size, stream_.handle); }),
                "copying a host array");
}

}  // namespace cuore
