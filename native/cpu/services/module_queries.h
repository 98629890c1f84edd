// What the device runtime must ask of the compiler and of the device's description, which are Python's.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "cpu/abi.h"

namespace cuore::cpu {

// Answers for the kernels of one loaded module. cuore/backends/cpu/device_runtime.py lists the questions.
class ModuleQueries {
 public:
  struct Question {
    RuntimeCall call;
    std::array<std::uint64_t, 4> arguments{};
    auto operator<=>(const Question&) const = default;
  };
  struct Answer {
    std::uint64_t error = 0;  // a cudaError_t
    std::array<std::uint64_t, kRuntimeResults - 1> values{};
    std::string text{};
    bool has_failed = false;  // `text` then says why
  };

  // The one that serves a kernel, or null.
  static ModuleQueries* of(const KernelImage& kernel);
  // For when a limit changes. No grid of that device may be running.
  static void forget_answers();

  ModuleQueries() = default;
  ModuleQueries(const ModuleQueries&) = delete;
  virtual ~ModuleQueries();

  void serve(const KernelImage& kernel);
  // Each question is put only once, since it may take the compiler. Thread-safe.
  Answer ask(const Question& question);

 private:
  // Runs on a new thread: a kernel's thread has little stack to spare.
  virtual Answer compute(const Question& question) noexcept = 0;

  std::mutex mutex_;
  std::map<Question, Answer> answers_;
  std::uint64_t generation_ = 0;
};

}  // namespace cuore::cpu
