// Thrust's own breaks <thrust/complex.h> under NVRTC, for the sake of iostream operators that no kernel can call.
#pragma once
