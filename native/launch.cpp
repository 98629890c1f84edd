#include "launch.h"

#include <structmember.h>

#include <algorithm>

#include "arrays.h"
#include "check/check.h"
#include "keywords.h"
#include "launch_shape.h"
#include "staging.h"
#include "stream.h"
#include "trace.h"

namespace cuore {
namespace {

// The same on every GPU that CUDA 12 supports.
constexpr Dim3 kLargestGrid{0x7fffffff, 65535, 65535};
constexpr std::size_t kMostPlans = 32;

// A kernel made ready for one device and all of a launch's shape but the grid. The runtime checks the
// device's limits and compiles when it makes one; launches that find theirs run no Python.
struct Plan {
  std::weak_ptr<Context> context;  // weak, so that a kernel does not keep a closed device
  LaunchShape shape;
  Handle function;
  Address module_data;
  Ref code;  // keeps `function` and `module_data` valid
  std::optional<Dim3> cluster;
  std::uint64_t most_blocks;
  Signature signature;
  bool checked = check::is_on();
  unsigned users = 0;  // launches under way, which may be without the GIL

  bool serves(const std::shared_ptr<Context>& other, const LaunchShape& wanted) const {
    return checked == check::is_on() && !context.owner_before(other) && !other.owner_before(context) &&
           shape.block == wanted.block && shape.shared_bytes == wanted.shared_bytes &&
           shape.cluster == wanted.cluster && shape.cooperative == wanted.cooperative;
  }
};

// Keeps a plan from being evicted. The GIL guards the count, which makes this cheaper than a shared_ptr.
class PlanInUse {
 public:
  explicit PlanInUse(Plan& plan) : plan_(plan) { ++plan_.users; }
  PlanInUse(const PlanInUse&) = delete;
  ~PlanInUse() { --plan_.users; }
  const Plan& operator*() const { return plan_; }
  const Plan* operator->() const { return &plan_; }

 private:
  Plan& plan_;
};

// The block that `over` last chose for a count, or 0 threads if the kernel's code sets its own shape.
struct Cover {
  std::weak_ptr<Context> context;
  std::uint32_t shared_bytes = 0, threads = 0;
};

struct Kernel {
  std::vector<std::unique_ptr<Plan>> plans;
  Cover cover;
};

struct Launcher {
  vectorcallfunc entry = nullptr;
  Ref kernel, stream;
  LaunchShape shape;
};

PlanInUse make_plan(PyObject* kernel, const std::shared_ptr<Context>& context, const LaunchShape& shape) {
  const Ref answer = Ref::take(PyObject_CallMethod(
      kernel, "_plan", "OOIOO", context->owner.get(), to_tuple(shape.block).get(), shape.shared_bytes,
      to_tuple(shape.cluster).get(), shape.cooperative ? Py_True : Py_False));
  const Args fields = unpack(answer.get(), 7);
  const auto cluster =
      is_given(fields[3]) ? std::optional(parse_dimensions(fields[3], "cluster", false)) : std::nullopt;
  auto plan = std::make_unique<Plan>(
      Plan{context, shape, to_unsigned(fields[0]), to_unsigned(fields[1]), Ref::borrow(fields[2]), cluster,
           is_given(fields[4]) ? to_unsigned(fields[4]) : UINT64_MAX, Signature(fields[5], fields[6])});
  auto& plans = Box<Kernel>::of(kernel).plans;
  std::unique_ptr<Plan> evicted;
  const auto idle = std::ranges::find(plans, 0u, &Plan::users);
  if (plans.size() >= kMostPlans && idle != plans.end()) {
    evicted = std::move(*idle);
    plans.erase(idle);
  }
  return PlanInUse(*plans.emplace_back(std::move(plan)));
}

PlanInUse find_plan(PyObject* kernel, const std::shared_ptr<Context>& context, const LaunchShape& shape) {
  for (const auto& plan : Box<Kernel>::checked(kernel, "a Kernel").plans)
    if (plan->serves(context, shape)) return PlanInUse(*plan);
  return make_plan(kernel, context, shape);
}

Dim3 count_blocks(const Plan& plan, const LaunchShape& shape) {
  const auto refuse = [&](const std::string& why) {
    raise_invalid_value(plan.signature.kernel + ": " + why);
  };
  Dim3 blocks;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::uint64_t count =
        std::uint64_t{shape.grid[axis]} * (shape.cluster ? (*shape.cluster)[axis] : 1);
    const auto has = [&] { return "the grid has " + std::to_string(count) + " blocks in " + "xyz"[axis]; };
    if (count > kLargestGrid[axis]) refuse(has() + "; the limit is " + std::to_string(kLargestGrid[axis]));
    if (plan.cluster && count % (*plan.cluster)[axis])
      refuse(has() + ", which is not a multiple of the kernel's cluster size, " +
             std::to_string((*plan.cluster)[axis]));
    blocks[axis] = static_cast<std::uint32_t>(count);
  }
  if (const std::uint64_t total = std::uint64_t{blocks[0]} * blocks[1] * blocks[2]; total > plan.most_blocks)
    raise_cuore("InvalidValueError",
                plan.signature.kernel + ": a cooperative launch of " + std::to_string(total) +
                    " blocks is too large; the device holds " + std::to_string(plan.most_blocks) +
                    " of this size at once",
                720, "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE");
  return blocks;
}

PyObject* describe(const Plan& plan, const Launch& request) {
  return Py_BuildValue("ss{s:O,s:O,s:I}", "kernel", plan.signature.kernel.c_str(), "grid",
                       to_tuple(request.blocks).get(), "block", to_tuple(request.shape.block).get(),
                       "shared_bytes", request.shape.shared_bytes);
}

// The CPU device could run it, but a GPU could not.
void refuse_pageable_arrays(const Arguments& arguments, Device& device, const std::string& kernel) {
  for (const HostArray& array : arguments.host_arrays)
    if (array.range.begin != array.range.end && !is_page_locked(array.range, device))
      raise_invalid_value(
          kernel + ": a pageable host array cannot be captured in a graph; pass device or pinned memory");
}

// `shape` is a copy, since another thread may change a LaunchConfig while this one is without the GIL.
Ref launch(const std::shared_ptr<Timeline> stream, const LaunchShape shape, PyObject* kernel, Args values) {
  Context& context = *stream->context;
  Device& device = context.device();
  const auto plan = find_plan(kernel, stream->context, shape);
  const Dim3 blocks = count_blocks(*plan, shape);
  Arguments arguments(plan->signature, values, *stream);
  context.require_open();  // packing can run Python code

  const bool has_host_arrays = !arguments.host_arrays.empty();
  std::optional<Staging> staging;
  if (has_host_arrays && device.is_host && stream->capture())
    refuse_pageable_arrays(arguments, device, plan->signature.kernel);
  if (has_host_arrays && !device.is_host) staging.emplace(arguments, stream, plan->signature.kernel);

  const Launch request{plan->function,
                       plan->module_data,
                       shape,
                       blocks,
                       plan->cluster,
                       arguments.packed,
                       arguments.pointers,
                       arguments.writable,
                       arguments.guarded,
                       arguments.inputs};
  {
    const Traced traced(*stream, [&] { return describe(*plan, request); });
    if (const Status status = context.block_on([&] { return device.launch(request, stream->handle); }))
        [[unlikely]]
      context.check(status, ("launching " + plan->signature.kernel).c_str());
  }

  Timeline& books = stream->books();
  arguments.book(books, books.advance());
  books.hold(plan->code.get(), 0);
  if (!has_host_arrays) [[likely]]
    return Ref::none();
  if (staging) staging->copy_back();
  if (!device.is_capturing(stream->handle)) stream->synchronize();
  return Ref::none();
}

Ref launch_function(PyObject*, Args arguments) {
  return launch(timeline_of(arguments[0]), Box<LaunchShape>::checked(arguments[1], "a LaunchConfig"),
                arguments[2], arguments.subspan(3));
}

PyObject* call_launcher(PyObject* self, PyObject* const* arguments, std::size_t count, PyObject* keywords) {
  return enter([&] {
    if (keywords && PyTuple_GET_SIZE(keywords))
      raise(PyExc_TypeError, "a kernel takes its arguments by position");
    const Launcher& launcher = Box<Launcher>::of(self);
    const Args values{arguments, static_cast<std::size_t>(PyVectorcall_NARGS(count))};
    return launch(launcher.stream ? timeline_of(launcher.stream.get()) : implied_timeline(values),
                  launcher.shape, launcher.kernel.get(), values);
  });
}

// As in CUDA C++, a literal 0 is the default stream.
PyObject* named_stream(PyObject* stream) {
  return is_given(stream) && !(PyLong_CheckExact(stream) && !to_bool(stream)) ? stream : nullptr;
}

Ref make_launcher(PyObject* kernel, Dim3 grid, Dim3 block, PyObject* stream, std::uint32_t shared_bytes) {
  Ref object = Box<Launcher>::make(reinterpret_cast<PyObject*>(Box<Launcher>::type));
  Launcher& launcher = Box<Launcher>::of(object.get());
  launcher.entry = call_launcher;
  launcher.kernel = Ref::borrow(kernel);
  launcher.stream = Ref::borrow(stream);
  launcher.shape.grid = grid;
  launcher.shape.block = block;
  launcher.shape.shared_bytes = shared_bytes;
  return object;
}

PyObject* subscript_kernel(PyObject* self, PyObject* key) {
  return enter([&] {
    const Py_ssize_t count = PyTuple_Check(key) ? PyTuple_GET_SIZE(key) : 1;
    if (count < 2 || count > 4)
      raise(PyExc_TypeError,
            "write kernel[grid, block], and optionally a stream and a size of shared memory after them");
    if (count > 2 && PyLong_CheckExact(PyTuple_GET_ITEM(key, 2)) && to_bool(PyTuple_GET_ITEM(key, 2)))
      raise(PyExc_TypeError,
            "a stream comes third, and not an int: unlike <<<>>>, the order is kernel[grid, block, stream or "
            "None, shared bytes]");
    const Dim3 grid = parse_dimensions(PyTuple_GET_ITEM(key, 0), "grid", true),
               block = parse_dimensions(PyTuple_GET_ITEM(key, 1), "block", true);
    return make_launcher(self, grid, block, count > 2 ? named_stream(PyTuple_GET_ITEM(key, 2)) : nullptr,
                         count > 3 ? parse_shared_bytes(PyTuple_GET_ITEM(key, 3)) : 0);
  });
}

// A plain count is covered here, and any other shape by the runtime.
Ref cover_shape(PyObject* self, const std::array<PyObject*, 3>& arguments) {
  PyObject *shape = arguments[0], *stream = named_stream(arguments[1]);
  const std::uint32_t shared_bytes = parse_shared_bytes(arguments[2]);
  const auto context = stream ? timeline_of(stream)->context : Context::current().shared_from_this();
  int overflow = 0;
  const long long count = PyLong_CheckExact(shape) ? PyLong_AsLongLongAndOverflow(shape, &overflow) : 0;
  Cover& cover = Box<Kernel>::of(self).cover;
  if (count > 0 && (cover.shared_bytes != shared_bytes || cover.context.lock() != context)) {
    const Ref threads =
        Ref::take(PyObject_CallMethod(self, "_threads_for_counts", "OI", context->owner.get(), shared_bytes));
    cover = {context, shared_bytes, static_cast<std::uint32_t>(to_unsigned(threads.get()))};
  }
  if (const long long blocks = count > 0 && cover.threads ? (count - 1) / cover.threads + 1 : 0;
      blocks && blocks <= UINT32_MAX)
    return make_launcher(self, {static_cast<std::uint32_t>(blocks), 1, 1}, {cover.threads, 1, 1}, stream,
                         shared_bytes);
  return Ref::take(PyObject_CallMethod(self, "_over", "OOOI", context->owner.get(), shape,
                                       stream ? stream : Py_None, shared_bytes));
}

}  // namespace

void define_launching(PyObject* module) {
  static constexpr Keywords<3> kOver{"over", {"shape", "stream", "shmem"}, 1};
  static PyMethodDef kernel_methods[] = {
      keyword_method<kOver, cover_shape>(
          "over($self, /, shape, stream=None, shmem=0)\n--\n\n"
          "A launch of at least one thread for each point of `shape`, which is a count or (x, y, z).\n\n"
          "The block is picked by occupancy and the grid is rounded up, so the kernel must check its\n"
          "bounds. Nothing runs for an empty shape."),
      {}};
  Box<Kernel>::define(
      module, "cuore._native.Kernel",
      {{Py_mp_subscript, reinterpret_cast<void*>(subscript_kernel)}, {Py_tp_methods, kernel_methods}});

  // `entry` comes first in the value, which comes straight after the object's header.
  static PyMemberDef launcher_members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, sizeof(PyObject), READONLY, nullptr}, {}};
  static_assert(alignof(Launcher) <= alignof(PyObject));
  Box<Launcher>::define(
      module, "cuore._native.Launcher",
      {{Py_tp_members, launcher_members}, {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)}},
      Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE);

  static PyMethodDef functions[] = {
      method<launch_function, 3, true>(
          "launch",
          "launch(stream, config, kernel, /, *kernel_args)\n--\n\n"
          "Enqueue `kernel` on `stream`, with its arguments packed by its signature.\n\n"
          "Given host arrays, it returns when the results are in them; otherwise at once."),
      {}};
  if (PyModule_AddFunctions(module, functions) < 0) throw PythonError();
}

}  // namespace cuore
