// The driver's calls that need no device. The generated entry points follow this text.
#include <cuda.h>
#include <string.h>

#include "forward.h"

#undef cuGetProcAddress

static const struct status statuses[];
static const struct version versions[];

CUresult cuDriverGetVersion(int* version) {
  return version ? (*version = CUDA_VERSION, CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  return name && (*name = find_status(statuses, error)->name) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  const CUresult result = cuGetErrorName(error, text);
  if (result == CUDA_SUCCESS) *text = find_status(statuses, error)->text;
  return result;
}

CUresult cuGetExportTable(const void** table, const CUuuid* id) {
  cuore_refuse_export_table(__builtin_return_address(0));
  if (table) *table = NULL;
  return CUDA_ERROR_NOT_SUPPORTED;
}

// The newest version that is not above the one asked for. The table lists a name's versions oldest first.
CUresult cuGetProcAddress_v2(const char* name, void** function, int wanted, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* outcome) {
  if (!name || !function) return CUDA_ERROR_INVALID_VALUE;
  const int streams = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? PER_THREAD : 0;
  CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  const struct version* best = NULL;
  for (const struct version* each = versions; each->name; ++each) {
    if (strcmp(each->name, name)) continue;
    found = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    if (each->since <= wanted && each->flags <= streams && (!best || each->flags >= best->flags)) best = each;
  }
  *function = best ? best->function : NULL;
  if (outcome) *outcome = best ? CU_GET_PROC_ADDRESS_SUCCESS : found;
  return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char* name, void** function, int wanted, cuuint64_t flags) {
  const CUresult result = cuGetProcAddress_v2(name, function, wanted, flags, NULL);
  return result == CUDA_SUCCESS && !*function ? CUDA_ERROR_NOT_FOUND : result;
}
