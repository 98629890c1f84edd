#include "cpu/faults.h"

#include <cxxabi.h>

#include <charconv>
#include <cstdlib>
#include <iterator>
#include <memory>
#include <string_view>

namespace cuore::cpu::execution {
namespace {

std::string coordinates(std::uint32_t x, std::uint32_t y, std::uint32_t z) {
  return '[' + std::to_string(x) + ',' + std::to_string(y) + ',' + std::to_string(z) + ']';
}

std::string readable(const char* symbol) {
  if (!std::string_view(symbol).starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr),
                                                    std::free);
  return name ? name.get() : symbol;
}

}  // namespace

std::string hex(std::uint64_t value) {
  char text[18] = "0x";
  return {text, std::to_chars(text + 2, std::end(text), value, 16).ptr};
}

std::string block_name(const Context& block) {
  return coordinates(block.block[0], block.block[1], block.block[2]);
}

std::string thread_name(const KernelImage& kernel, std::uint32_t thread) {
  const std::uint32_t row = thread / kernel.block[0];
  return coordinates(thread % kernel.block[0], row % kernel.block[1], row / kernel.block[1]);
}

const char* site_description(const KernelImage& kernel, std::uint32_t site) {
  return site < kernel.site_count ? kernel.text + kernel.sites[site].description : "an unknown instruction";
}

Fault kernel_fault(const KernelImage& kernel, FaultKind kind, const std::string& problem) {
  return {kind, "kernel " + readable(kernel.text) + ": " + problem};
}

Fault Culprit::fault(FaultKind kind, const std::string& problem, const std::string& advice) const {
  std::string text = problem + "\n  by " + site_description(kernel, site) + "\n  in block " +
                     block_name(block) + ", thread " + thread_name(kernel, thread);
  if (!advice.empty()) text += '\n' + advice;
  return kernel_fault(kernel, kind, text);
}

}  // namespace cuore::cpu::execution
