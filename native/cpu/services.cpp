#include "cpu/services.h"

#include "check/team_checker.h"

namespace cuore::cpu::execution {
namespace {

// No exception can pass through generated code. A failure stops the grid, and the way back in then jumps out.
template <class Service>
void serve(Context* context, const Service& service) {
  Block& block = *static_cast<Block*>(context);
  Shield& shield = block.host->shield;
  Shield::Landing* const landing = shield.leave_kernel();
  block.owner->attempt([&] { service(block); });
  shield.enter_kernel(landing);
}

std::uint32_t access(Context* context, std::uint32_t site, std::uint32_t warp, Lanes lanes) {
  serve(context, [&](Block& block) { lanes = access_memory(block, site, warp, lanes); });
  return lanes;
}

std::uint32_t checked_access(Context* context, std::uint32_t site, std::uint32_t warp, Lanes lanes) {
  serve(context, [&](Block& block) { lanes = block.checker->handle(block, site, warp, lanes); });
  return lanes;
}

void builtin(Context* context, std::uint32_t site, std::uint32_t warp, Lanes lanes, Builtin which) {
  serve(context, [&](Block& block) { call_builtin(block, site, warp, lanes, which); });
}

}  // namespace

const Services kServices{access, builtin}, kCheckedServices{checked_access, builtin};

}  // namespace cuore::cpu::execution
