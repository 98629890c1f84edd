// With -default-device, this lets NVRTC pass over functions that are marked __host__ alone.
#pragma once
#undef __host__
#define __host__
