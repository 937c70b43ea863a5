#pragma once
#include "real.h"

// An explicit rounding, so that no compiler version can change the bits.
__device__ inline real product(real a, real b) { return __fmul_rn(a, b); }
