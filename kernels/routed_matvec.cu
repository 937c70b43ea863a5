// y[pair] = w[ids[pair]] @ x[pair's token], for GGUF weights and Q8_1 activations.
//
// Pairs lie along grid z, which ends at 65,535, so the launcher cuts them into runs and says where each begins.
#include "gguf_blocks.cuh"

template <class Block>
__global__ void routed_matvec(const Q8_1* x, const Block* w, const int* ids, float* y, int n, int k, int slots,
                              size_t first_pair) {
  const size_t pair = first_pair + blockIdx.z;
  const int column = blockIdx.x * kBlockRows + threadIdx.y, groups = k / kGroup;
  const int expert = ids[pair];
  if (expert < 0) return;
  const float dot = dot_with_row(w, expert, column, x + pair / slots * groups, n, groups);
  if (column < n && threadIdx.x == 0) y[pair * n + column] = dot;
}
