// NVRTC has the device side of this header built in, all but the functions of the device runtime.
#pragma once
#include <cuda_device_runtime_api.h>
