// Attention over a paged cache, by one warp for one query.
#pragma once
#include <cuda_bf16.h>

constexpr int kDim = 32, kPage = 16;
constexpr unsigned kWarp = 0xffffffff;

// An online softmax, held by one warp. A lane owns one column of the output.
struct State {
  float max, sum = 0.f, value = 0.f;
  __device__ State() { max = __int_as_float(0xff800000); }
};

struct Cache {
  const __nv_bfloat16 *k, *v;
  const int* pages;
  int kv_heads, kv_head;

  __device__ size_t offset(int key) const {
    return ((size_t(pages[key / kPage]) * kPage + key % kPage) * kv_heads + kv_head) * kDim;
  }
};

// Adds the keys from `first` up to `last`, 32 at a time. A lane scores one key. Probabilities are held in bf16.
// Values are read in whole groups of `value_group`, so any but 1 takes in masked ones, at a weight of zero.
__device__ void attend(State& state, const __nv_bfloat16* q, const Cache& cache, int first, int last,
                       int value_group = 1) {
  const int lane = threadIdx.x;
  for (int tile = first; tile < last; tile += 32) {
    const bool visible = tile + lane < last;
    float score = __int_as_float(0xff800000);
    if (visible) {
      const __nv_bfloat16* key = cache.k + cache.offset(tile + lane);
      score = 0.f;
      for (int i = 0; i < kDim; ++i) score = fmaf(float(q[i]), float(key[i]), score);
      score *= 0.17677669529663687f;
    }
    float max = fmaxf(state.max, score);
    for (int step = 16; step > 0; step /= 2) max = fmaxf(max, __shfl_xor_sync(kWarp, max, step));
    const float weight = expf(score - max);
    const float rescale = expf(state.max - max);
    float sum = weight;
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(kWarp, sum, step);
    state.max = max;
    state.sum = fmaf(state.sum, rescale, sum);
    state.value *= rescale;
    const int count = min(32, (last - tile + value_group - 1) / value_group * value_group);
    const float rounded = __bfloat162float(__float2bfloat16(weight));
    for (int j = 0; j < count; ++j)
      state.value = fmaf(__shfl_sync(kWarp, rounded, j), float(cache.v[cache.offset(tile + j) + lane]), state.value);
  }
}
