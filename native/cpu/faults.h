// The wording that all fault messages share.
#pragma once

#include <cstdint>
#include <string>

#include "cpu/abi.h"
#include "cpu/executor.h"

namespace cuore::cpu::execution {

std::string hex(std::uint64_t value);

// "[x,y,z]", as a GPU's assert prints them.
std::string block_name(const Context& block);
std::string thread_name(const KernelImage& kernel, std::uint32_t thread);

const char* site_description(const KernelImage& kernel, std::uint32_t site);

// "kernel NAME: PROBLEM".
Fault kernel_fault(const KernelImage& kernel, FaultKind kind, const std::string& problem);

// One thread at one instruction.
struct Culprit {
  const KernelImage& kernel;
  const Context& block;
  std::uint32_t site, thread;

  Fault fault(FaultKind kind, const std::string& problem, const std::string& advice = "") const;
};

}  // namespace cuore::cpu::execution
