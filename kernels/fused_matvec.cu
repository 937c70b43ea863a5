// y = glu(gate @ x + gate_bias, w @ x + bias), for GGUF weights and Q8_1 activations.
//
// A null pointer leaves its part out; with no ids there is one matrix. The branches are the same for every thread of
// the grid, so they cost little.
#include "activations.cuh"
#include "routed_matvec.cu"

enum Glu { kSwiGlu, kGeGlu, kClampedSwiGlu };

template <class Block>
__global__ void fused_matvec(const Q8_1* x, const Block* w, const float* bias, const Block* gate,
                             const float* gate_bias, const int* ids, float* y, int n, int k, int slots, int glu) {
  const size_t pair = blockIdx.x;
  const int column = blockIdx.y * kBlockRows + threadIdx.y, groups = k / kGroup;
  const int expert = ids ? ids[pair] : 0;
  if (expert < 0) return;

  const auto project = [&](const Block* matrices, const float* biases) {
    const float dot = dot_with_row(matrices, expert, column, x + pair / slots * groups, n, groups);
    return biases && column < n ? __fadd_rn(dot, biases[size_t(expert) * n + column]) : dot;
  };
  float out = project(w, bias);
  if (gate) {
    const float opening = project(gate, gate_bias);
    out = glu == kSwiGlu ? swiglu(opening, out) : glu == kGeGlu ? geglu(opening, out) : clamped_swiglu(opening, out);
  }
  if (column < n && threadIdx.x == 0) y[pair * n + column] = out;
}
