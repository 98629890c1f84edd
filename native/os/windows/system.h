// What the files of this folder share. No other includes windows.h, whose macros take everyday names.
#pragma once

#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "os/memory.h"

namespace cuore::os {

struct HandleCloser {
  void operator()(HANDLE handle) const { CloseHandle(handle); }
};
using OwnedHandle = std::unique_ptr<void, HandleCloser>;

// All zeros for an address beyond the process's.
inline MEMORY_BASIC_INFORMATION region_at(std::uintptr_t address) {
  MEMORY_BASIC_INFORMATION region{};
  VirtualQuery(pointer(address), &region, sizeof region);
  return region;
}

inline std::uintptr_t end_of(const MEMORY_BASIC_INFORMATION& region) {
  return reinterpret_cast<std::uintptr_t>(region.BaseAddress) + region.RegionSize;
}

// A function of a library that is loaded already, or null.
template <class Function>
Function* find_function(const char* library, const char* name) {
  return reinterpret_cast<Function*>(
      reinterpret_cast<void*>(GetProcAddress(GetModuleHandleA(library), name)));
}

std::wstring widen(std::string_view utf8);

}  // namespace cuore::os
