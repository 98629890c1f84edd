#include "tools/tracer.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <vector>

#include "cpu/executor/launch_observer.h"
#include "cpu/services/known_memory.h"
#include "tools/log.h"
#include "tools/tables.h"

namespace cuore::tools {
namespace {

struct Tracer final : Observer {
  Tracer() : Observer("tracer") {}
  std::unique_ptr<cpu::execution::LaunchObserver> observe(const cpu::execution::Grid& grid) override;

  Log log;
  std::mutex mutex;
  TraceRequest request{};
};

Tracer& the_tracer = *new Tracer;

// Only the host thread that runs the chosen block writes to it, so it needs no lock.
class LaunchTracer final : public cpu::execution::LaunchObserver {
 public:
  LaunchTracer(const cpu::execution::Grid& grid, const TraceRequest& request)
      : grid_(grid), request_(request) {}

  ~LaunchTracer() override {
    try {
      report();
    } catch (const std::bad_alloc&) {
      // The launch is left out of the trace.
    }
  }

  std::unique_ptr<cpu::execution::ClusterObserver> observe(std::span<cpu::execution::Block> blocks) override {
    return std::make_unique<ClusterTracer>(*this, blocks);
  }

 private:
  struct ClusterTracer final : cpu::execution::ClusterObserver {
    ClusterTracer(LaunchTracer& launch, std::span<cpu::execution::Block> blocks)
        : launch(launch), blocks(blocks) {}

    // A cluster's blocks share their word, so the same thread of each reports.
    void begin(std::uint64_t) override {
      const auto found = std::ranges::find(blocks, launch.request_.block,
                                           [](const auto& block) { return std::to_array(block.block); });
      chosen = found == blocks.end() ? nullptr : &*found;
      const Watched watched = chosen ? launch.enter(*chosen) : Watched{};
      std::memcpy(blocks[0].data + kToolWordOffset, &watched, sizeof watched);
    }
    std::uint32_t event(cpu::execution::Block& block, std::uint32_t site, unsigned, std::uint32_t) override {
      if (&block == chosen) launch.record(site, reinterpret_cast<const std::uint64_t*>(block.data));
      return 0;
    }

    const cpu::execution::Block* chosen = nullptr;
    LaunchTracer& launch;
    const std::span<cpu::execution::Block> blocks;
  };

  Watched enter(const cpu::execution::Block& block) {
    const auto& [x, y, z] = request_.thread;
    const auto& size = grid_.kernel.block;
    if (x >= size[0] || y >= size[1] || z >= size[2]) return {};
    const std::uint32_t thread = x + size[0] * (y + size[1] * z);
    shared_ = reinterpret_cast<std::uintptr_t>(block.shared);
    cluster_shared_ = reinterpret_cast<std::uintptr_t>(block.cluster_shared);
    shared_stride_ = block.shared_stride;
    local_ = reinterpret_cast<std::uintptr_t>(block.local) + std::size_t{thread} * grid_.kernel.local_bytes;
    return {thread / cpu::kWarpSize, 1u << thread % cpu::kWarpSize};
  }

  void record(std::uint32_t site, const std::uint64_t* values) {
    if (++events_ > request_.most_events) return;
    words_.push_back(site);
    words_.insert(words_.end(), values, values + (site & ((1u << kValueBits) - 1)));
  }

  void report() const {
    const cpu::GridLaunch& launch = grid_.launch;
    std::vector<std::uintptr_t> arrays;
    for (const auto& ranges : {launch.arrays, launch.inputs})
      for (const Range range : ranges) arrays.insert(arrays.end(), {range.begin, range.end});
    for (std::size_t at = 0; at + sizeof(std::uintptr_t) <= grid_.kernel.parameter_bytes; at += sizeof at) {
      std::uintptr_t pointer;
      std::memcpy(&pointer, launch.parameters + at, sizeof pointer);
      if (const auto known = cpu::find_known_memory(pointer, 1))
        arrays.insert(arrays.end(), {known->begin, known->end});
    }
    const auto* const parameters = reinterpret_cast<const unsigned char*>(launch.parameters);
    Fields fields;
    fields.raw("notes", static_cast<const char*>(grid_.kernel.instrumentation));
    fields.list("grid", launch.grid).list("block", grid_.kernel.block).number("failed", int{grid_.failed});
    fields.list("parameters", std::span(parameters, grid_.kernel.parameter_bytes)).list("arrays", arrays);
    fields.number("shared", shared_).number("local", local_).number("local_bytes", grid_.kernel.local_bytes);
    fields.number("shared_bytes", grid_.kernel.shared_bytes + launch.dynamic_shared_bytes);
    fields.number("cluster_shared", cluster_shared_).number("shared_stride", shared_stride_);
    fields.number("cluster_blocks", grid_.cluster_blocks);
    fields.number("module_data", reinterpret_cast<std::uintptr_t>(launch.module_data));
    fields.number("is_cut", int{events_ > request_.most_events}).list("words", words_);
    the_tracer.log.append("launch", fields);
  }

  const cpu::execution::Grid& grid_;
  const TraceRequest request_;
  std::uintptr_t shared_ = 0, cluster_shared_ = 0, shared_stride_ = 1, local_ = 0;
  std::uint64_t events_ = 0;
  std::vector<std::uint64_t> words_;
};

std::unique_ptr<cpu::execution::LaunchObserver> Tracer::observe(const cpu::execution::Grid& grid) {
  const std::lock_guard lock(mutex);
  return std::make_unique<LaunchTracer>(grid, request);
}

}  // namespace

void start_tracing(const TraceRequest& request, const std::string& log) {
  const std::lock_guard lock(the_tracer.mutex);
  the_tracer.request = request;
  the_tracer.log.open(log);
  the_active_observer = &the_tracer;
}

void stop_tracing() {
  the_active_observer = nullptr;
  the_tracer.log.open({});
}

}  // namespace cuore::tools
