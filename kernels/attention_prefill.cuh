// Attention for many new tokens a sequence, where the arithmetic is the cost.
//
// A block takes 16 query rows a warp through their whole context. It has work enough without splitting that, but it
// merges split by split all the same, so that it gives the bits of decode.
#pragma once
#include "attention_split.cuh"

// `row_blocks` is what the longest sequence needs, and spare blocks return. Dynamic shared memory holds a float for
// each of the block's outputs.
template <class Element, int kDim, int kTileKeys, int kWarps>
__global__ void __launch_bounds__(kWarps* kWarpSize, 2)
    prefill(const __grid_constant__ Attention call, int row_blocks) {
  constexpr int kBlockRows = kWarps * kWarpRows;
  const unsigned sequence_and_head = blockIdx.x / row_blocks;
  const QueryRows rows(call, sequence_and_head / call.kv_heads, sequence_and_head % call.kv_heads);
  // The last rows see the most keys. They go first, so that short blocks fill the GPU at the end.
  const int block_row = (row_blocks - 1 - blockIdx.x % row_blocks) * kBlockRows;
  if (block_row >= rows.count()) return;

  const SplitAttention<Element, kDim, kTileKeys, kWarps> warp(rows, block_row);
  Softmax softmax[] = {Softmax::of_sink(call.sinks, rows.head(warp.own_row(0))),
                       Softmax::of_sink(call.sinks, rows.head(warp.own_row(1)))};
  // The totals change only once a split. In registers they would make the loop over tiles spill.
  using Sums = WarpMatrix<kDim>;
  extern __shared__ float2 totals[];
  float2* own_totals = totals + threadIdx.x;
  const auto total = [&](int i) -> float2& { return own_totals[i * kWarps * kWarpSize]; };  // of both halves
#pragma unroll
  for (int i = 0; i < Sums::kOwn; ++i) total(i) = {};

  const KeyRange keys = rows.seen_by_any(block_row, kBlockRows);
  for (int split = keys.first / call.split_keys; split * call.split_keys < keys.end; ++split) {
    const WeightedValues<kDim> part = warp.template attend<false>(keys.within(rows.split(split)));
    const Blend blends[] = {softmax[0].merge(part.softmax[0]), softmax[1].merge(part.softmax[1])};
#pragma unroll
    for (int i = 0; i < Sums::kOwn; ++i)
      total(i) = {blends[0](total(i).x, part.sums.at[0][i]), blends[1](total(i).y, part.sums.at[1][i])};
  }

  const float v_scale = scale_of_head(call.v_scales, rows.kv_head);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (warp.own_row(half) >= rows.count()) break;
    bf16* out = call.o + rows.vector(warp.own_row(half)) * kDim;
    const auto result = [&](int i) { return softmax[half].normalize(half ? total(i).y : total(i).x, v_scale); };
#pragma unroll
    for (int i = 0; i < Sums::kOwn; i += 2)
      *reinterpret_cast<__nv_bfloat162*>(out + Sums::column(i)) = __floats2bfloat162_rn(result(i), result(i + 1));
  }
}
