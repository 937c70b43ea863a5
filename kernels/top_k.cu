// The router's choice: each token's experts with the largest logits, best first.
//
// The tie rule: of equal logits the lower id wins, -0 equals +0, and NaN ranks below -Inf.
#include "arithmetic.cuh"

using Rank = unsigned long long;

// The whole rule as one integer. No two experts have the same rank, so the ids are distinct whatever the logits.
__device__ inline Rank rank_of(float logit, unsigned expert) {
  constexpr unsigned kZero = 0x80000000;
  const unsigned magnitude = __float_as_uint(fabsf(logit));
  const unsigned order = isnan(logit) ? 0 : logit < 0.f ? kZero - magnitude : kZero + magnitude;
  return Rank(order) << 32 | ~expert;
}

__device__ inline int expert_of(Rank rank) { return ~unsigned(rank); }

// kLanes lanes share a token. Each slot takes the best rank below the one before, so nothing has to be marked as taken.
template <int kLanes>
__global__ void top_k(const float* logits, int* ids, size_t rows, int experts, int slots) {
  const size_t row = thread_in_grid() / kLanes;
  const int lane = threadIdx.x % kLanes;
  const bool live = row < rows;  // the others stay, because a shuffle needs the whole warp
  Rank previous = ~Rank(0);
  for (int slot = 0; slot < slots; ++slot) {
    Rank best = 0;
    for (int expert = lane; live && expert < experts; expert += kLanes) {
      const Rank rank = rank_of(logits[row * experts + expert], expert);
      if (rank < previous) best = max(best, rank);
    }
    previous = reduce_lanes<kLanes>(best, [](Rank a, Rank b) { return max(a, b); });
    if (live && lane == 0) ids[row * slots + slot] = expert_of(previous);
  }
}
