// CMakeLists.txt gives this file its instruction set.
#if defined(__x86_64__)
#include "cpu/sampling/sampler.h"

void cuore::sampling::sample_with_avx512(const Descriptor* texture, Fetch* fetch) {
  sample(*texture, *fetch);
}
#endif
