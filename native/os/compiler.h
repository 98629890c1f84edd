// What the compiler offers on one system and not on another.
#pragma once

// Compiles a function for each width of vector, and has the loader choose. That takes ELF's ifunc.
#if defined(__x86_64__) && defined(__ELF__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define CUORE_WIDE __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define CUORE_WIDE
#endif

// For the few functions and lambdas that every checked access goes through.
#ifdef __GNUC__
#define CUORE_INLINED __attribute__((always_inline))
#else
#define CUORE_INLINED
#endif
#define CUORE_INLINE CUORE_INLINED inline
