// The contract between generated code and the executor. cuore/simt/abi.py mirrors it, and a test
// compares the two through python/cpu/abi.cpp.
//
// A warp runs as one activation over 32-lane vectors. To wait, it saves its live registers in its frame
// and returns. If only some of its lanes must wait, the executor copies the frame: each copy is a *strand*,
// which owns some of the warp's lanes and runs on its own until it can be merged back.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cuore::cpu {

inline constexpr unsigned kWarpSize = 32;
inline constexpr unsigned kNamedBarriers = 16;  // PTX's; those above are the warpgroups' own
// Generated code may read this far beyond either end of a block's shared memory, and write back what it read.
inline constexpr std::size_t kSharedMarginBytes = 8192;
inline constexpr std::size_t kReservedSharedBytes = 1024;  // at the start of each block's, as on a GPU
// As on a GPU, a shared address in a cluster has the block's rank in its top byte.
inline constexpr unsigned kRankShift = 24;

enum class Wait : std::uint32_t {
  Start,          // has not run yet
  Finished,       // every lane of the strand has exited
  Barrier,        // bar.sync and bar.red on barrier `id`, for `count` threads (0: all that have not exited)
  BarrierArrive,  // bar.arrive: counts, and goes on at once
  ClusterArrive,  // barrier.cluster.arrive, likewise
  ClusterWait,    // barrier.cluster.wait
  Collective,     // each lane waits for the lanes in its `members` that have not exited
  Converge,       // needs all the warp's remaining lanes in one strand
  Poll,           // is spinning, and lets others run
  Yield,          // has used up its time slice in a grid-stride loop
};

// The head of a frame. `pending` masks and register slots follow it.
struct Strand {
  Wait wait;
  std::uint32_t point;   // index of the resume point; unused for Start and Finished
  std::uint32_t warp;    // within the block
  std::uint32_t lanes;   // lanes that continue from the resume point. May be set to 0 if any are pending.
  std::uint32_t others;  // set before a resume: this warp's lanes that are alive in other strands
  std::uint32_t id, count;
  // bar.red: the lanes whose predicate holds. The executor replaces it by the number of such threads in all,
  // and sets `count` to the number that arrived.
  std::uint32_t votes;
  // Collective, set before a resume: the lanes, of any strand, whose Exchange slots have been copied in.
  std::uint32_t partners;
  std::uint32_t iterations_left;  // of spin loops, before the next Poll. Only generated code uses it
  alignas(64) std::uint32_t members[kWarpSize];  // Collective: each lane's member mask
  // Then, at sizeof(Strand), ResumePoint::pending_count masks: the strand's lanes that have diverged,
  // and will go on from other places in the code.
};

enum class SlotKind : std::uint16_t {
  Scalar,     // `bytes` bytes that hold for all lanes: strands merge only if theirs are equal
  Vector,     // 32 elements of `bytes` bytes
  Predicate,  // 32 bits
  Exchange,   // 32 elements of 4 bytes; the n-th such slot of each partner is copied, lane by lane
};

struct Slot {
  std::uint32_t offset;  // in the frame
  SlotKind kind;
  std::uint16_t bytes;
};

struct ResumePoint {
  std::uint32_t site;
  std::uint32_t pending_count;
  std::uint32_t first_slot, slot_count;  // what `lanes` need in order to continue
  std::uint32_t collective;              // Collective waits meet only where this is equal
};

enum class Space : std::uint8_t { Generic, Global, Shared, SharedCluster, Local, Const, Param };
enum class AccessKind : std::uint8_t { None, Load, Store, Atomic };

// An instruction that can fault or wait.
struct Site {
  std::uint32_t description;  // offset in `text` of, say, "st.global.f32 at blur.cu:12 (PTX line 80)"
  Space space;
  AccessKind kind;
  std::uint8_t element_bytes, elements;  // an access must be aligned to their product
};

enum class Builtin : std::uint32_t {
  Trap,            // ()
  StackOverflow,   // ()
  BadCall,         // (function address or branch index)
  Printf,          // (format, arguments) -> count
  AssertFail,      // (message, file, line, function, character size)
  Malloc,          // (size) -> address
  Free,            // (address)
  Nanoseconds,     // () -> a steady clock
  SetConditional,  // (handle, value)
  BadTexture,      // (handle)
  OutsideSurface,  // (x, y, z or layer)
  DeviceRuntime,   // (`RuntimeCall`, whether stream 0 is the thread's own, arguments...) -> error, values...
};

// The CUDA runtime's functions that a kernel may call. Their arguments are cut into words of 64 bits.
enum class RuntimeCall : std::uint32_t {
  GetParameterBuffer,
  GetParameterBufferV2,
  LaunchDevice,
  LaunchDeviceV2,
  GetLastError,
  PeekAtLastError,
  StreamCreateWithFlags,
  StreamDestroy,
  StreamWaitEvent,
  EventCreateWithFlags,
  EventRecord,
  EventDestroy,
  Malloc,
  Free,
  MemcpyAsync,
  Memcpy2dAsync,
  Memcpy3dAsync,
  MemsetAsync,
  Memset2dAsync,
  Memset3dAsync,
  GetErrorString,
  GetErrorName,
  DeviceGetLimit,
  DeviceGetAttribute,
  DeviceGetCacheConfig,
  DeviceGetSharedMemConfig,
  GetDevice,
  GetDeviceCount,
  RuntimeGetVersion,
  FuncGetAttributes,
  OccupancyMaxActiveBlocksPerMultiprocessor,
};
inline constexpr unsigned kRuntimeArguments = 9, kRuntimeResults = 6;

struct Context;
struct TensorCopy;
enum class TensorStep : std::uint32_t { Begin, MoveAll, Next, MovePiece };

struct Services {
  // The slow path of every access. For `lanes`, checks the host addresses in `Context::addresses` for
  // alignment and against the site's space (for Global and Generic stores and atomics, the store guard), and
  // does not return on a fault. It moves no data: the caller makes the access, for the lanes returned.
  // A guarded site's entry of `Context::guards` is set to a range that held one of the addresses.
  std::uint32_t (*access)(Context*, std::uint32_t site, std::uint32_t warp, std::uint32_t lanes);
  // For instrumented kernels only: `ClusterObserver::event`, with a site of the tool's own tables.
  std::uint32_t (*observe)(Context*, std::uint32_t site, std::uint32_t warp, std::uint32_t lanes);
  // Argument a of lane l is the 64-bit word a * 32 + l of `Context::data`; results replace argument 0.
  void (*builtin)(Context*, std::uint32_t site, std::uint32_t warp, std::uint32_t lanes, Builtin which);
  // One step of a copy through a tensor map; see services/tensor_map.h. `site` is that of single bytes of
  // global memory.
  void (*copy_tensor)(Context*, std::uint32_t site, std::uint32_t thread, TensorCopy*, TensorStep step);
};

// Stores at a site may go to [begin, begin + size). Zero at the start of a launch.
struct Guard {
  std::uint64_t begin, size;
};

// One resident block. `parameters`, `shared` and `local` are also aligned to `KernelImage::alignment`.
struct Context {
  Services services;
  const std::byte* parameters;
  std::byte* module_data;
  std::byte* shared;          // aligned to 1024
  std::byte* cluster_shared;  // the shared memory of the cluster's block r is at r * shared_stride from here
  std::byte* local;           // thread t's is at t * local_bytes; aligned to 64
  std::byte* frames;          // warp w's first strand is at w * frame_bytes; aligned to 64
  Guard* guards;              // indexed by site
  std::uint64_t* addresses;   // 32 words, aligned to 64
  std::byte* data;            // 4096 bytes, aligned to 64
  std::uint64_t grid_workspace;  // %envreg1 and 2: cooperative groups' {u32 size, u32 barrier}, or 0
  std::uint64_t grid_id;
  std::uint32_t block[3], grid[3], cluster[3];
  std::uint32_t shared_bytes;  // KernelImage::shared_bytes plus the dynamic ones
  std::uint32_t shared_stride, dynamic_shared_bytes;
  std::uint32_t explicit_cluster;
  std::uint32_t multiprocessor;
  std::uint32_t blocks_left;
  // For the barrier loop.
  std::uint32_t yielded;     // whether this round is only for the warps with Wait::Yield
  std::uint32_t time_slice;  // how many places a warp touches in a grid-stride loop before it yields
};

// What the barrier loop returns, other than a warp's number.
inline constexpr std::int32_t kBlocksDone = -1, kBlockYielded = -2;

struct KernelImage {
  // With a strand: runs it from its Start or resume point until it next waits or finishes. A strand at Start
  // needs only `wait` and `warp` set.
  //
  // With null, it is the *barrier loop*, a fast path for launches without clusters. It runs `blocks_left` (at
  // least 1) blocks from `block` on, x first, counting down and advancing `block`. It takes each block's
  // warps in turn from one plain __syncthreads() to the next, and initialises the frames itself. It returns
  // kBlocksDone after the last block. Otherwise the block at which it stopped is still counted, and it
  // returns one of these.
  //
  // kBlockYielded, after a round in which warps yielded. Called again, it goes on.
  //
  // A warp's number w, as soon as that warp waits in any other way. Then each frame holds its warp's one
  // strand, where `lanes` and `pending` are all its live lanes. Of those with Wait::Barrier, the ones before
  // w have arrived at barrier 0; the ones after w have too if `yielded` is set, and else are released from
  // it.
  std::int32_t (*run)(Context*, Strand*);
  const Site* sites;
  const ResumePoint* points;
  const Slot* slots;
  const char* text;  // starts with the kernel's name
  // Null unless the kernel is instrumented. Then `tool` names the `Observer` that takes its calls of
  // `Services::observe`, and `instrumentation` is that tool's tables.
  const char* tool;
  const void* instrumentation;
  std::uint32_t site_count;
  std::uint32_t block[3];
  std::uint32_t frame_bytes;   // a multiple of 64
  std::uint32_t local_bytes;   // a thread
  std::uint32_t shared_bytes;  // where dynamic shared memory starts; includes the reserved bytes
  std::uint32_t parameter_bytes, module_data_bytes;
  std::uint32_t alignment;    // the largest that its shared, local or parameter memory declares; at least 16
  std::uint32_t stack_bytes;  // a bound on the native stack that `run` needs
};

}  // namespace cuore::cpu
