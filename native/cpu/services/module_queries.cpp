#include "cpu/services/module_queries.h"

#include <atomic>
#include <future>

namespace cuore::cpu {
namespace {

struct QueryRegistry {
  std::mutex mutex;
  std::map<const KernelImage*, ModuleQueries*> by_kernel;
};

// Never destroyed: modules are still unloaded while the process exits.
QueryRegistry& query_registry() {
  static QueryRegistry& instance = *new QueryRegistry;
  return instance;
}

std::atomic<std::uint64_t> generation = 0;

}  // namespace

ModuleQueries* ModuleQueries::of(const KernelImage& kernel) {
  const std::lock_guard lock(query_registry().mutex);
  const auto found = query_registry().by_kernel.find(&kernel);
  return found == query_registry().by_kernel.end() ? nullptr : found->second;
}

void ModuleQueries::forget_answers() { ++generation; }

ModuleQueries::~ModuleQueries() {
  const std::lock_guard lock(query_registry().mutex);
  std::erase_if(query_registry().by_kernel, [&](const auto& entry) { return entry.second == this; });
}

void ModuleQueries::serve(const KernelImage& kernel) {
  const std::lock_guard lock(query_registry().mutex);
  query_registry().by_kernel[&kernel] = this;
}

ModuleQueries::Answer ModuleQueries::ask(const Question& question) {
  const std::lock_guard lock(mutex_);
  if (const std::uint64_t now = generation; now != generation_) answers_.clear(), generation_ = now;
  if (const auto known = answers_.find(question); known != answers_.end()) return known->second;
  Answer answer;
  try {
    answer = std::async(std::launch::async, [&] { return compute(question); }).get();
  } catch (const std::system_error&) {
    throw std::bad_alloc();  // No thread could be started.
  }
  if (!answer.has_failed) answers_.emplace(question, answer);
  return answer;
}

}  // namespace cuore::cpu
