#include "python/objects/foreign_capture.h"

#include "graph_device.h"

namespace cuore {
namespace {

// The driver calls this on a thread of its own, where no call of CUDA is allowed.
void release_share(void* share) {
  const std::unique_ptr<std::shared_ptr<void>> owned(static_cast<std::shared_ptr<void>*>(share));
  destroy_on_main_thread(std::move(*owned));
}

}  // namespace

std::shared_ptr<ForeignCapture> ForeignCapture::of(StreamState& stream) {
  static auto& by_id = *new std::unordered_map<std::uint64_t, std::weak_ptr<ForeignCapture>>();
  const char* action = "joining another library's capture";
  GraphDevice& graphs = stream.context->device().graphs();
  std::uint64_t id = 0;
  stream.context->check(graphs.identify_capture(id, stream.handle), action);
  if (auto known = by_id[id].lock()) return known;

  std::erase_if(by_id, [](const auto& entry) { return entry.second.expired(); });
  auto capture = std::make_shared<ForeignCapture>();
  stream.context->check(
      graphs.call_after_graph({release_share, new std::shared_ptr<void>(capture)}, stream.handle), action);
  by_id[id] = capture;
  return capture;
}

}  // namespace cuore
