#include "os/threads.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <thread>

namespace cuore::os {

unsigned usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return static_cast<unsigned>(CPU_COUNT(&cores));
  return std::max(1u, std::thread::hardware_concurrency());
}

void name_this_thread(const char* name) { pthread_setname_np(pthread_self(), name); }

int run_on_new_thread(std::size_t stack_bytes, void* (*function)(void*), void* argument) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_t thread;
  const int failure = pthread_create(&thread, &attributes, function, argument);
  pthread_attr_destroy(&attributes);
  if (!failure) pthread_join(thread, nullptr);
  return failure;
}

void at_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

}  // namespace cuore::os
