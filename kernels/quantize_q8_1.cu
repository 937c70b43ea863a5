// fp32 activations to Q8_1: d = max|x| / 127, q = x / d rounded half away from zero, and s = d * sum(q).
//
// Eight lanes share a block, each with one 16-byte load and one word of q. d is rounded to fp16 only when stored.
#include "gguf_blocks.cuh"

// Magnitudes order as their bits do, with NaN on top. So an integer max keeps a NaN that fmaxf would drop.
__device__ inline unsigned magnitude_bits(float value) { return __float_as_uint(value) & 0x7fffffff; }

__global__ void quantize_q8_1(const float4* x, Q8_1* y, size_t words) {
  const size_t index = thread_in_grid();
  const bool live = index < words;  // the others stay, because a shuffle needs the whole warp
  const float4 loaded = live ? x[index] : float4{};
  const float values[] = {loaded.x, loaded.y, loaded.z, loaded.w};

  unsigned largest = 0;
#pragma unroll
  for (const float value : values) largest = max(largest, magnitude_bits(value));
  largest = reduce_lanes<kGroupWords>(largest, [](unsigned a, unsigned b) { return max(a, b); });
  const float d = __uint_as_float(largest) / 127.f;

  unsigned word = 0;
  int sum = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int q = d > 0.f ? int(roundf(values[i] / d)) : 0;
    word |= (q & 0xffu) << 8 * i;
    sum += q;
  }
  sum = reduce_lanes<kGroupWords>(sum, [](int a, int b) { return a + b; });

  if (!live) return;
  Q8_1& block = y[index / kGroupWords];
  block.q[index % kGroupWords] = word;
  if (index % kGroupWords == 0) {
    block.d = __float2half_rn(d);
    block.s = __float2half_rn(d * sum);
  }
}
