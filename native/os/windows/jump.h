// The parts of os/signals.h that are Windows' own.
#pragma once

#include <setjmp.h>

// With no frame the jump unwinds nothing, so generated code needs no unwind tables.
#define CUORE_SET_JUMP(place) _setjmp(place, nullptr)

namespace cuore::os {

using JumpPlace = jmp_buf;
struct SignalMask {};

struct GuardedThread {
  void* handle = nullptr;
};

}  // namespace cuore::os
