// The parts of os/signals.h that are POSIX's own.
#pragma once

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include "os/mapping.h"

// A macro, since the caller's own frame must still be there for the jump.
#define CUORE_SET_JUMP(place) sigsetjmp(place, 0)

namespace cuore::os {

using JumpPlace = sigjmp_buf;
using SignalMask = sigset_t;

struct GuardedThread {
  pthread_t id = pthread_self();
  cpu::execution::Mapping signal_stack;
};

}  // namespace cuore::os
