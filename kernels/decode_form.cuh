// The routed matmul for few tokens, where reading the weights is the whole cost.
//
// A block is one warp: 8 lines times an item of 16 pairs, from global memory straight to registers. Splitting k over
// more warps would change the order of the sum, so latency is hidden by loading chunks ahead.
#pragma once
#include "routed_matmul.cuh"

struct Decode {
  static constexpr int kItemSize = 16;
  static constexpr int kThreads = kWarpSize;
  static constexpr int kTiles = kItemSize / kQuads;
  static constexpr int kChunksAhead = 2;  // more takes registers, and so leaves room for fewer warps

  static __device__ Fragment load_activations(const bf16* row, int chunk) {
    const unsigned* words = reinterpret_cast<const unsigned*>(row + chunk * kChunk);
    Fragment x;
#pragma unroll
    for (int j = 0; j < Fragment::kWords; ++j) x.words[j] = words[j * kQuadSize + lane_in_quad()];
    return x;
  }

  template <class Matmul>
  static __device__ void run(const Matmul& matmul, const Item<kItemSize>* items, int item_count, int skip) {
    // Items and lines share grid x, the only axis that goes past 65,535.
    const int warps_per_item = cdiv(matmul.lines(), kQuads);
    const int item_index = blockIdx.x / warps_per_item;
    if (item_index >= item_count) return;
    const Item<kItemSize>& item = items[item_index];
    const int expert = item.expert, count = item.count;
    if (expert == skip) return;

    const int line = blockIdx.x % warps_per_item * kQuads + quad(), chunks = matmul.shape.chunks;
    const bf16* rows[kTiles];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) rows[tile] = matmul.activations(item.padded_pair(tile * kQuads + quad()));

    // The ring stays in registers only while every index into it is a constant, hence the unrolled inner loop.
    typename Matmul::PackedLine ring[kChunksAhead];
#pragma unroll
    for (int i = 0; i < kChunksAhead; ++i)
      if (i < chunks) ring[i] = matmul.load(expert, line, i);

    Sums sums[kTiles] = {};
#pragma unroll 1
    for (int first = 0; first < chunks; first += kChunksAhead) {
#pragma unroll
      for (int i = 0; i < kChunksAhead; ++i) {
        const int chunk = first + i;
        if (chunk >= chunks) break;
        const typename Matmul::Panel panel(ring[i]);
        if (chunk + kChunksAhead < chunks) ring[i] = matmul.load(expert, line, chunk + kChunksAhead);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile)
          if (tile * kQuads < count) panel.add_product(sums[tile], load_activations(rows[tile], chunk));
      }
    }

#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int place = tile * kQuads + 2 * lane_in_quad() + i;
        if (place < count) matmul.store(expert, item.pairs[place], line, sums[tile].upper[i], sums[tile].lower[i]);
      }
    }
  }
};
