#include <product.h>

#if !defined(BARE) || !TRUTH || NUMBER != 3 || FROM_FLAGS != 7 || WARP != 32
#error a macro of the contract did not arrive
#endif

struct Sizes {
  long long stride;
  int n;
  float gain;
};

extern "C" __global__ void stage(const real* w, real* staged, int n) {
  for (INDEX i = threadIdx.x; i < n; i += blockDim.x) staged[i] = w[i];
#ifdef STOP
  if (STOP < n && threadIdx.x == STOP % 4) staged[STOP] = 0;
#endif
}

namespace ops {

template <int kBlock>
__global__ void scale(const real* x, const real* staged, const real* bias, real* y, Sizes sizes, int used) {
  extern __shared__ real held[];
  const size_t row = blockIdx.x;
  if (row >= used) return;
  for (int i = threadIdx.x; i < sizes.n; i += kBlock) {
    held[threadIdx.x] = product(x[row * sizes.stride + i], staged[i]);
    const real scaled = product(held[threadIdx.x], sizes.gain);
    y[row * sizes.n + i] = bias ? __fadd_rn(scaled, bias[i]) : scaled;
  }
}

}  // namespace ops
