#include "check/values.h"

#include <cstring>

#include "check/access.h"

namespace cuore::check {
namespace {

bool is_poisoned_word(std::uintptr_t address) {
  return *reinterpret_cast<const std::uint32_t*>(address - address % 4) == kPoison;
}

}  // namespace

void Values::clear() {
  origins_.clear();
  latest_ = {};
  stored = {};
  for (auto& flags : locals_) flags.clear();
}

void Values::set_origin(unsigned thread, const Origin& origin) {
  latest_ = origin;
  origins_.resize(threads_);
  origins_[thread] = latest_;
}

void Values::report_use(const char* cause, unsigned thread, Epoch use) const {
  const Origin& source = origin(thread);
  if (source.epoch == 0) return report({"uninitialized", cause, {&operation_, use}});
  report({"uninitialized", cause, {&operation_, source.epoch}, {&operation_, use}},
         [&] { return source.location; });
}

void Values::define_local(unsigned thread, std::size_t offset, std::size_t size, bool is_defined) {
  if (offset + size > local_bytes_) return;
  locals_.resize(threads_);
  std::vector<std::uint8_t>& flags = locals_[thread];
  if (flags.size() < offset + size) flags.resize(offset + size);
  std::memset(flags.data() + offset, is_defined, size);
}

bool Values::is_local_defined(unsigned thread, std::size_t offset, std::size_t size) const {
  if (locals_.empty() || offset >= locals_[thread].size()) return false;
  return std::memchr(locals_[thread].data() + offset, 1, std::min(size, locals_[thread].size() - offset));
}

// The host writes without leaving epochs, so global memory must also still hold the poison.
bool Access::is_undefined(const Group& group, std::uintptr_t begin, std::size_t size) const {
  if (!group.is_shared && !group.object.is_poisoned) return false;
  const Page& page = group.page;
  for (std::uintptr_t address = begin; address < begin + size; ++address) {
    if (page.is_marked_undefined(address)) {
      if (!group.is_shared && !holds_poison(address)) return false;
    } else if (page.at(Page::kWriter, page.cell(address)) >= (group.is_shared ? group.frontier.floor : 1) ||
               (!group.is_shared && !is_poisoned_word(address))) {
      return false;
    }
  }
  return true;
}

// Padding follows a member, and fills less than the width of a member nearby up to a multiple of that.
bool Access::may_be_padding(const Group& group, std::uintptr_t address) const {
  constexpr std::uintptr_t kWidest = 8;
  const std::uintptr_t word = address - address % kWidest, page = address - address % kPageBytes;
  const Range range = group.object.range;
  const auto is_hole = [&](std::uintptr_t at) { return is_undefined(group, at, 1); };
  std::uintptr_t begin = address, end = address + 1;
  while (begin > std::max(word, range.begin) && is_hole(begin - 1)) --begin;
  while (end < std::min(word + kWidest, range.end) && is_hole(end)) ++end;
  if (begin == word) return false;
  const std::uintptr_t last = std::min({word + 2 * kWidest, page + kPageBytes, range.end});
  for (std::uintptr_t at = std::max({word - kWidest, page, range.begin}); at < last; ++at) {
    const Site* const writer = site_at(group, group.page.at(Page::kWriter, group.page.cell(at)));
    const std::uintptr_t width = writer && !is_hole(at) ? writer->element_bytes : 1;
    if (width <= kWidest && end % width == 0 && end - begin < width) return true;
  }
  return false;
}

// `elements` has a bit for each that is undefined.
void Access::load_undefined(unsigned lane, unsigned elements, bool may_be_padding) const {
  if (elements == 0) return;
  if (!(site_.flags & Site::kTracked)) {
    if (elements + 1 == 1u << site_.elements()) blame("uninitialized", "unwritten", lane);
    return;
  }
  const Lanes lanes = site_.flags & Site::kScalar ? running_ : 1u << lane;
  auto* const masks = reinterpret_cast<Lanes*>(block_.data + kUndefinedOffset);
  for_each_lane(elements, [&](unsigned element) { masks[element] |= lanes; });
  Location location = locate(lane);
  location.address += first_lane(elements) * site_.element_bytes;
  for_each_lane(lanes, [&](unsigned each) {
    cluster_.values_.set_origin(thread(each), {in_lane(epoch_, each), location, may_be_padding});
  });
}

void Access::validate_initialization(const Group& group, unsigned lane) const {
  if (site_.event == Event::Store || site_.flags & (Site::kOverwrites | Site::kRepeated)) return;
  // Cooperative groups clear their part of the reserved bytes with atomics.
  const std::uintptr_t offset = addresses_[lane] - reinterpret_cast<std::uintptr_t>(block_.shared);
  if (group.is_shared && offset < kReservedSharedBytes) return;
  unsigned elements = 0;
  for (unsigned element = 0; element < site_.elements(); ++element)
    elements |=
        unsigned{is_undefined(group, addresses_[lane] + element * site_.element_bytes, site_.element_bytes)}
        << element;
  if (elements == 0) return;
  load_undefined(lane, elements,
                 may_be_padding(group, addresses_[lane] + first_lane(elements) * site_.element_bytes));
}

void Access::follow_local_values(Lanes lanes) const {
  Values& values = cluster_.values_;
  const std::size_t bytes = block_.owner->kernel.local_bytes, size = site_.element_bytes;
  for_each_lane(lanes, [&](unsigned lane) {
    const std::size_t offset =
        addresses_[lane] - reinterpret_cast<std::uintptr_t>(block_.local) - (first_thread_ + lane) * bytes;
    unsigned undefined = 0;
    for (unsigned element = 0; element < site_.elements(); ++element) {
      if (site_.writes())
        values.define_local(thread(lane), offset + element * size, size,
                            !(values.stored.elements[element] >> lane & 1));
      else
        undefined |= unsigned{!values.is_local_defined(thread(lane), offset + element * size, size)}
                     << element;
    }
    if (site_.flags & Site::kTracked) load_undefined(lane, undefined);
  });
}

// Global memory is where a kernel's results go, so to store an undefined value there is to use it. The
// exceptions are a struct's padding, and a copy from one unwritten array to another.
Lanes Access::before_write(const Group& group) const {
  const Values& values = cluster_.values_;
  Lanes kept = values.stored.any & group.lanes;
  if (group.is_shared) return kept;
  Lanes whole = ~values.stored.padding;
  for (unsigned element = 0; kept != 0 && element < site_.elements(); ++element)
    whole &= values.stored.elements[element];
  for_each_lane(kept & (whole | values.stored.computed), [&](unsigned lane) {
    const Values::Origin& origin = values.origin(thread(lane));
    const bool is_copy = !(values.stored.computed >> lane & 1);
    if (is_copy && (origin.may_be_padding || (origin.location.object.kind == Object::Kind::Global &&
                                              is_undefined(group, addresses_[lane], site_.size))))
      return;
    values.report_use("stored", thread(lane), in_lane(epoch_, lane));
    kept &= ~(1u << lane);
  });
  if (!group.object.is_poisoned) return 0;
  // A write to part of a word spoils the poison by which the rest is known to be unwritten.
  if (site_.size < 4)
    for_each_lane(group.lanes, [&](unsigned lane) {
      const std::uintptr_t word = addresses_[lane] - addresses_[lane] % 4;
      if (is_poisoned_word(word) && is_undefined(group, word, 4)) group.page.mark_undefined(word, 4, true);
    });
  return kept;
}

void Access::after_write(const Group& group, Lanes undefined) const {
  if (undefined == 0 && !group.page.has_undefined()) return;
  if (group.is_shared) cluster_.has_undefined_shared_ = true, cluster_.defined_variables() = 0;
  for_each_lane(group.lanes, [&](unsigned lane) {
    for (unsigned element = 0; element < site_.elements(); ++element) {
      const std::uintptr_t begin = addresses_[lane] + element * site_.element_bytes;
      const bool is_undefined = (undefined & cluster_.values_.stored.elements[element]) >> lane & 1;
      group.page.mark_undefined(begin, site_.element_bytes, is_undefined);
      if (is_undefined && !group.is_shared) fill_with_poison({begin, begin + site_.element_bytes});
    }
  });
}

}  // namespace cuore::check
