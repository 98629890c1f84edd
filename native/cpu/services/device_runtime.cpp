// The CUDA runtime as kernels call it, in the model of CUDA 12: launches, streams, events and queries.
#include <algorithm>
#include <cstring>
#include <set>

#include "cpu/executor/launch_observer.h"
#include "cpu/services/caller.h"
#include "cpu/services/children.h"

namespace cuore::cpu::execution {
namespace {

using Word = std::uint64_t;
using Dependencies = Children::Dependencies;

// cudaError_t
enum Error : Word {
  kNoError = 0,
  kInvalidValue = 1,
  kMemoryAllocation = 2,
  kInvalidConfiguration = 9,
  kInvalidPitchValue = 12,
  kInvalidMemcpyDirection = 21,
  kPendingCountExceeded = 69,
  kInvalidResourceHandle = 400,
  kInvalidClusterSize = 912,
};

constexpr Word kPerThreadStream = 2, kTailStream = 3, kFireAndForgetStream = 4, kFirstHandle = 0x100;
constexpr Word kNonBlocking = 1, kDisableTiming = 2, kDeviceToDevice = 3, kInferredDirection = 4;
constexpr Word kMostParameterBytes = 32764, kMostBlocksInX = 0x7fffffff, kMostBlocksInYOrZ = 0xffff;

// A copy, or a fill if `from` is null. As on a GPU it is a child grid, and these are its parameters.
struct Transfer {
  static constexpr Word kBlockBytes = 256;
  Word to, from, width, height = 1, to_pitch = 0, from_pitch = 0, to_slice = 0, from_slice = 0, value = 0;
};

// cudaMemcpy3DParms
struct Copy3D {
  struct Side {
    Word array, x, y, z, pointer, pitch, width, height;
    Word start() const { return pointer + (z * height + y) * pitch + x; }
  } from, to;
  Word width, height, depth;
  std::uint32_t kind;
};

// A kernel may keep such a string for ever.
Word lasting_address(const std::string& text) {
  static std::mutex& mutex = *new std::mutex;
  static std::set<std::string>& texts = *new std::set<std::string>;
  const std::lock_guard lock(mutex);
  const auto [kept, is_new] = texts.insert(text);
  const auto address = reinterpret_cast<std::uintptr_t>(kept->c_str());
  if (is_new) remember_memory({address, address + text.size() + 1});
  return address;
}

// One thread's call. A function that gives values through a pointer has that left out of its arguments: the
// kernel stores them itself.
class Call {
 public:
  explicit Call(const Caller& caller)
      : caller_(caller),
        grid_(*caller.block.owner),
        own_(Children::of(grid_)),
        call_(static_cast<RuntimeCall>(caller.argument(0))),
        has_per_thread_stream_(caller.argument(1) != 0) {
    for (unsigned index = 0; index < kRuntimeArguments; ++index) in_[index] = caller.argument(2 + index);
  }

  void run() {
    const Word error = dispatch();
    const bool reports = call_ == RuntimeCall::GetLastError || call_ == RuntimeCall::PeekAtLastError;
    if (error != kNoError && !reports) {
      const std::lock_guard lock(own_.mutex);
      own_.last_errors[thread()] = error;
    }
    caller_.argument(0) = error;
    for (unsigned index = 0; index < out_.size(); ++index) caller_.argument(1 + index) = out_[index];
  }

 private:
  Word dispatch() {
    switch (call_) {
      case RuntimeCall::GetParameterBuffer:
        return in_[1] > kMostParameterBytes ? kInvalidValue : open_buffer(new_child(), in_[1]);
      case RuntimeCall::GetParameterBufferV2: {
        Child child = new_child();
        if (const Word error = configure(child, in_[0], &in_[1])) return error;
        const std::size_t size = child.kernel->parameter_bytes;
        return open_buffer(std::move(child), size);
      }
      case RuntimeCall::LaunchDevice:
        return launch_device();
      case RuntimeCall::LaunchDeviceV2: {
        auto [buffer, child] = close_buffer(in_[0]);
        return child.kernel ? launch(std::move(child), buffer->range(), in_[1]) : kInvalidValue;
      }
      case RuntimeCall::GetLastError:
      case RuntimeCall::PeekAtLastError:
        return last_error();
      case RuntimeCall::StreamCreateWithFlags:
        return in_[0] == kNonBlocking ? create(own_.streams) : kInvalidValue;
      case RuntimeCall::EventCreateWithFlags:
        return in_[0] & kDisableTiming ? create(own_.events) : kInvalidValue;
      case RuntimeCall::StreamDestroy:
        return destroy(own_.streams);
      case RuntimeCall::EventDestroy:
        return destroy(own_.events);
      case RuntimeCall::EventRecord:
        return with_event(in_[0], in_[1], [](Dependencies& event, Dependencies& stream) { event = stream; });
      case RuntimeCall::StreamWaitEvent:
        return with_event(in_[1], in_[0], [](Dependencies& event, Dependencies& stream) {
          for (const std::size_t each : event)
            if (std::ranges::find(stream, each) == stream.end()) stream.push_back(each);
        });
      case RuntimeCall::Malloc:
        if (in_[0] == 0) return kInvalidValue;
        out_[0] = allocate_in_kernel(caller_.block, in_[0]);
        return out_[0] != 0 ? kNoError : kMemoryAllocation;
      case RuntimeCall::Free:
        return free_in_kernel(caller_.block, in_[0]) ? kNoError : kInvalidValue;
      case RuntimeCall::MemcpyAsync:
        return copy({in_[0], in_[1], in_[2]}, 1, in_[3], in_[4]);
      case RuntimeCall::Memcpy2dAsync:
        return copy({in_[0], in_[2], in_[4], in_[5], in_[1], in_[3]}, 1, in_[6], in_[7]);
      case RuntimeCall::Memcpy3dAsync:
        return copy_3d();
      case RuntimeCall::MemsetAsync:
        return transfer({.to = in_[0], .from = 0, .width = in_[2], .value = in_[1]}, 1, in_[3]);
      case RuntimeCall::Memset2dAsync:
        return transfer({in_[0], 0, in_[3], in_[4], in_[1], 0, 0, 0, in_[2]}, 1, in_[5]);
      case RuntimeCall::Memset3dAsync:
        return transfer({in_[0], 0, in_[5], in_[6], in_[1], 0, in_[1] * in_[3], 0, in_[4]}, in_[7], in_[8]);
      case RuntimeCall::GetErrorString:
      case RuntimeCall::GetErrorName:
        out_[0] = lasting_address(ask({call_, {in_[0]}}).text);
        return kNoError;
      default: {
        const auto answer = ask({call_, {in_[0], in_[1], in_[2]}});
        out_ = answer.values;
        return answer.error;
      }
    }
  }

  Children::Thread thread() const { return {std::to_array(caller_.block.block), caller_.thread}; }

  ModuleQueries::Answer ask(const ModuleQueries::Question& question) const {
    auto answer = own_.family->queries.ask(question);
    if (!answer.has_failed) return answer;
    throw Fault{.kind = FaultKind::Trap,
                .cause = "device-runtime",
                .text = std::move(answer.text),
                .place = caller_.block.place(caller_.thread, caller_.site)};
  }

  Word last_error() {
    const std::lock_guard lock(own_.mutex);
    const auto found = own_.last_errors.find(thread());
    if (found == own_.last_errors.end()) return kNoError;
    const Word error = found->second;
    if (call_ == RuntimeCall::GetLastError) own_.last_errors.erase(found);
    return error;
  }

  Word create(std::map<Word, Dependencies>& objects) {
    const std::lock_guard lock(own_.mutex);
    objects[out_[0] = kFirstHandle + own_.family->handles++];
    return kNoError;
  }

  Word destroy(std::map<Word, Dependencies>& objects) {
    const std::lock_guard lock(own_.mutex);
    return objects.erase(in_[0]) ? kNoError : kInvalidResourceHandle;
  }

  // What the stream's next work follows. The default stream is each block's own. Null if the grid has no such
  // stream.
  Dependencies* find_stream(Word handle) {
    if (handle <= kPerThreadStream) {
      Children::Thread owner = thread();
      if (handle != kPerThreadStream && !(handle == 0 && has_per_thread_stream_))
        owner.second = Children::kWholeBlock;
      return &own_.default_streams[owner];
    }
    const auto found = own_.streams.find(handle);
    return found == own_.streams.end() ? nullptr : &found->second;
  }

  Word with_event(Word event, Word stream, void (*use)(Dependencies& event, Dependencies& stream)) {
    if (stream == kTailStream || stream == kFireAndForgetStream) return kInvalidValue;
    const std::lock_guard lock(own_.mutex);
    const auto recorded = own_.events.find(event);
    Dependencies* const queued = find_stream(stream);
    if (recorded == own_.events.end() || !queued) return kInvalidResourceHandle;
    use(recorded->second, *queued);
    return kNoError;
  }

  Child new_child() const { return {.descent = {own_.family}}; }

  Word reserve_slot(Child& child) const {
    Family& family = *own_.family;
    const bool has_room = family.pending++ < family.most_pending;
    child.slot.reset(&family);
    return has_room ? kNoError : kPendingCountExceeded;
  }

  // `shape` is the grid and the block, as two words each, and the dynamic shared memory.
  Word configure(Child& child, Word function, const Word* shape) const {
    const auto low = [](Word word) { return static_cast<std::uint32_t>(word); };
    child.grid = {low(shape[0]), low(shape[0] >> 32), low(shape[1])};
    if (std::ranges::min(child.grid) == 0 || child.grid[0] > kMostBlocksInX ||
        std::max(child.grid[1], child.grid[2]) > kMostBlocksInYOrZ)
      return kInvalidConfiguration;
    const auto answer =
        ask({RuntimeCall::LaunchDevice, {function, low(shape[2]), low(shape[2] >> 32), low(shape[3])}});
    if (answer.error) return answer.error;
    const auto [image, most_shared_bytes, x, y, z] = answer.values;
    if (shape[4] > most_shared_bytes) return kInvalidConfiguration;
    child.kernel = reinterpret_cast<const KernelImage*>(image);
    child.dynamic_shared_bytes = low(shape[4]);
    child.has_cluster = x != 0;
    if (child.has_cluster) child.cluster = {low(x), low(y), low(z)};
    for (int axis = 0; axis < 3; ++axis)
      if (child.grid[axis] % child.cluster[axis]) return kInvalidClusterSize;
    return kNoError;
  }

  Word open_buffer(Child child, std::size_t size) {
    if (const Word error = reserve_slot(child)) return error;
    auto buffer = std::make_unique<ParameterBuffer>(size);
    if (caller_.block.observer) caller_.block.observer->heap_allocated(buffer->range());
    out_[0] = buffer->range().begin;
    const std::lock_guard lock(own_.mutex);
    own_.unlaunched.emplace(out_[0], Children::Unlaunched{std::move(buffer), std::move(child)});
    return kNoError;
  }

  // It has no buffer if the address is not that of one.
  Children::Unlaunched close_buffer(Word address) {
    std::unique_lock lock(own_.mutex);
    auto node = own_.unlaunched.extract(address);
    lock.unlock();
    if (!node) return {nullptr, new_child()};
    if (caller_.block.observer) caller_.block.observer->heap_freed(address);
    return std::move(node.mapped());
  }

  // The older call, which names the kernel only now. One without parameters needs no buffer.
  Word launch_device() {
    auto [buffer, child] = close_buffer(in_[1]);
    if (!buffer && in_[1] != 0) return kInvalidValue;
    if (const Word error = configure(child, in_[0], &in_[2])) return error;
    if (const Word error = buffer ? kNoError : reserve_slot(child)) return error;
    const Range given = buffer ? buffer->range() : Range{};
    if (given.end - given.begin < child.kernel->parameter_bytes) return kInvalidValue;
    return launch(std::move(child), given, in_[7]);
  }

  Word launch(Child child, Range parameters, Word stream) {
    const std::size_t size = child.kernel->parameter_bytes;
    child.parameters.resize(size / sizeof(Child::Chunk) + 1);
    if (size) std::memcpy(child.parameters.data(), reinterpret_cast<const void*>(parameters.begin), size);
    if (stream == kTailStream) {
      if (grid_.launch.descent) child.descent.lineage = grid_.launch.descent->lineage;
    } else if (ClusterObserver* const observer = caller_.block.observer) {
      child.descent.lineage =
          observer->child_launched(caller_.block, caller_.thread / kWarpSize, caller_.thread % kWarpSize);
    }
    const std::lock_guard lock(own_.mutex);
    if (stream == kTailStream) return own_.add_tail(std::move(child)), kNoError;
    if (stream == kFireAndForgetStream) return own_.add(std::move(child)), kNoError;
    Dependencies* const queued = find_stream(stream);
    if (!queued) return kInvalidResourceHandle;
    child.dependencies = std::move(*queued);
    *queued = {own_.add(std::move(child))};
    return kNoError;
  }

  Word copy_3d() {
    Copy3D wanted;
    caller_.reader("cudaMemcpy3DAsync").read(in_[0], reinterpret_cast<char*>(&wanted), sizeof wanted, false);
    const auto& [from, to, width, height, depth, kind] = wanted;
    if (from.array || to.array) return kInvalidValue;
    const Transfer box{to.start(),
                       from.start(),
                       width,
                       height,
                       to.pitch,
                       from.pitch,
                       to.pitch * to.height,
                       from.pitch * from.height};
    return copy(box, depth, kind, in_[1]);
  }

  Word copy(const Transfer& box, Word depth, Word kind, Word stream) {
    if (kind != kDeviceToDevice && kind != kInferredDirection) return kInvalidMemcpyDirection;
    if (box.height > 1 && box.from_pitch < box.width) return kInvalidPitchValue;
    return box.from == 0 && box.width != 0 ? kInvalidValue : transfer(box, depth, stream);
  }

  Word transfer(const Transfer& box, Word depth, Word stream) {
    if (box.width == 0 || box.height == 0 || depth == 0) return kNoError;
    if (box.height > 1 && box.to_pitch < box.width) return kInvalidPitchValue;
    const Word row_blocks = (box.width - 1) / Transfer::kBlockBytes + 1;
    if (row_blocks > kMostBlocksInX / box.height / depth) return kInvalidValue;
    Child child = new_child();
    if (const Word error = reserve_slot(child)) return error;
    child.kernel = reinterpret_cast<const KernelImage*>(ask({RuntimeCall::MemcpyAsync}).values[0]);
    child.grid = {static_cast<std::uint32_t>(row_blocks * box.height * depth), 1, 1};
    const auto address = reinterpret_cast<std::uintptr_t>(&box);
    return launch(std::move(child), {address, address + sizeof box}, stream);
  }

  const Caller& caller_;
  Grid& grid_;
  Children& own_;
  const RuntimeCall call_;
  const bool has_per_thread_stream_;
  std::array<Word, kRuntimeArguments> in_;
  std::array<Word, kRuntimeResults - 1> out_{};
};

}  // namespace

void call_device_runtime(const Caller& caller) { Call(caller).run(); }

}  // namespace cuore::cpu::execution
