#include "python/launch/staging.h"

#include <algorithm>
#include <cstring>

#include "python/objects/trace.h"

namespace cuore {
namespace {

// A copy keeps its address modulo the widest access, so that alignment faults do not depend on the backend.
constexpr Address kWidestAccess = 16;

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
    copy(begin, source + (begin - array.range.begin), array.range.end - begin);
    copied_to = array.range.end;
  }
}

void Staging::copy(Address to, Address from, std::size_t size) {
  Context& context = *stream_.context;
  const Traced traced(stream_, "copy", size);
  context.check(context.block_on([&] { return context.device().copy(to, from, size, stream_.handle); }),
                "copying a host array");
}

}  // namespace cuore
