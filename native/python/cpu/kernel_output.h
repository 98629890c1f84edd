// Takes what kernels print on the CPU device to `sys.stdout`, where notebooks and test runners look for it.
#pragma once

namespace cuore {

struct KernelOutput {
  // Prints what is held, and returns once all that came before is printed too. It needs the GIL, and leaves
  // any error that is being raised as it is.
  static void print();
  // The same from a thread that Python does not know.
  static void print_from_thread();
  // The same, but not for a C program, whose stand-in libraries know which of its calls print on a GPU.
  static void after_wait();
  // From now on the text goes to C's `stdout`.
  static void serve_c_program();
  // For a forked child.
  static void forget();
};

}  // namespace cuore
