#include "cpu/device/conditions.h"

#include <mutex>
#include <unordered_map>

namespace cuore::cpu {
namespace {

struct ConditionRegistry {
  std::mutex mutex;
  std::unordered_map<std::uint64_t, Condition*> conditions;
  std::atomic<std::uint64_t> last_handle = 0;
};

// Never destroyed: graphs are still freed while the process exits.
ConditionRegistry& condition_registry() {
  static ConditionRegistry* const instance = new ConditionRegistry;
  return *instance;
}

}  // namespace

Condition::Condition(unsigned initial_)
    : handle(++condition_registry().last_handle), initial(initial_), value(initial_) {
  const std::lock_guard lock(condition_registry().mutex);
  condition_registry().conditions.emplace(handle, this);
}

Condition::~Condition() {
  const std::lock_guard lock(condition_registry().mutex);
  condition_registry().conditions.erase(handle);
}

bool set_condition(std::uint64_t handle, unsigned value) {
  const std::lock_guard lock(condition_registry().mutex);
  const auto found = condition_registry().conditions.find(handle);
  if (found == condition_registry().conditions.end()) return false;
  found->second->value = value;
  return true;
}

}  // namespace cuore::cpu
