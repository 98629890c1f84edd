// What the generated entry points call. Every argument travels as one word, and a struct by its address.
#pragma once

#include <stdint.h>

typedef uint64_t word;

enum { RUNTIME = 1, PER_THREAD = 2 };

struct entry {
  const char* name;    // without its version or stream suffix
  uint32_t is_signed;  // a bit for each word
  uint8_t count, flags;
  void* handler;  // Python's, from the first call on
};

// One version of a driver function, for cuGetProcAddress.
struct version {
  const char* name;
  int since, flags;
  void* function;
};

struct status {
  int code;
  const char *name, *text;
};

word cuore_forward(struct entry* entry, const word* words);
void cuore_register(word kind, void* module, const void* address, const char* name, word size);
void cuore_refuse_export_table(void* caller);
int* cuore_last_error(void);

static inline const struct status* find_status(const struct status* status, int code) {
  while (status->name && status->code != code) ++status;
  return status;
}
