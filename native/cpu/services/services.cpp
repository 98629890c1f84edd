#include "cpu/services/services.h"

#include "cpu/executor/launch_observer.h"
#include "cpu/services/tensor_map.h"

namespace cuore::cpu::execution {
namespace {

std::uint32_t access(Context* context, std::uint32_t site, std::uint32_t warp, Lanes lanes) {
  serve(context, [&](Block& block) { validate_access(block, site, warp, lanes); });
  return lanes;
}

std::uint32_t observe(Context* context, std::uint32_t site, std::uint32_t warp, Lanes lanes) {
  serve(context, [&](Block& block) { lanes = block.observer->event(block, site, warp, lanes); });
  return lanes;
}

void builtin(Context* context, std::uint32_t site, std::uint32_t warp, Lanes lanes, Builtin which) {
  serve(context, [&](Block& block) { call_builtin(block, site, warp, lanes, which); });
}

}  // namespace

const Services kServices{access, observe, builtin, copy_tensor};

}  // namespace cuore::cpu::execution
