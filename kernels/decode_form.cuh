// The routed matmul for few tokens, where reading the weights is the whole cost.
//
// A warp takes 8 lines times an item of 16 pairs, and its weights go from global memory straight to registers.
// Splitting k over more warps would change the order of the sum, so latency is hidden by loading chunks ahead.
//
// A block's warps share the activations, which are staged a round ahead. From global memory a fragment takes 8 loads,
// each of which passes through L1 once for every pair. From shared memory it takes two ldmatrix.
#pragma once
#include "shared_staging.cuh"
#include "weight_reader.cuh"

struct Decode {
  static constexpr int kItemSize = 16;
  static constexpr int kThreads = kItemSize * StagedRow::kPieces;
  static constexpr int kBlockLines = kThreads / kQuadSize;
  static constexpr int kLeastBlocks = 4;  // so up to 128 registers a thread; with 96, bf16 takes 3% longer

  using StagedChunk = StagedRow[kItemSize];
  using Stage = StagedChunk[kRoundChunks];

  // A thread copies the same piece of every chunk of one pair. Addresses are stepped on, which costs the loop less than
  // working them out from an index.
  template <int kTiles>
  struct Activations {
    const int place = threadIdx.x / StagedRow::kPieces, piece = threadIdx.x % StagedRow::kPieces;
    const bool has_pair;
    const uint4* from;
    unsigned to, fragments[kTiles];
    int to_other_stage = sizeof(Stage);

    __device__ Activations(Stage* stages, const Item<kItemSize>& item, const bf16* own_row)
        : has_pair(place < item.count),
          from(reinterpret_cast<const uint4*>(own_row) + piece),
          to(shared_address(stages[0][0][place].pieces + piece)) {
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const int row = tile * kQuads + lane() % kQuads;
        fragments[tile] = fragment_address(stages[1][0][row < item.count ? row : 0]);  // no copy fills the others
      }
    }

    __device__ void start_round(int chunks_left) {
      if (!has_pair) return;
#pragma unroll
      for (int i = 0; i < kRoundChunks; ++i, from += StagedRow::kPieces)
        if (i < chunks_left) start_copy(to + i * sizeof(StagedChunk), from, false);
    }

    __device__ void swap_stages() {
      wait_for_copies();
      __syncthreads();  // one stage is full, and no warp still reads the other
      to += to_other_stage;
      to_other_stage = -to_other_stage;
#pragma unroll
      for (unsigned& address : fragments) address += to_other_stage;
    }

    __device__ Fragment take(int tile, int i) const { return load_fragment(fragments[tile] + i * sizeof(StagedChunk)); }
  };

  template <int kTiles, class Matmul>
  static __device__ void multiply(const Matmul& matmul, const Item<kItemSize>& item, int line, Stage* stages) {
    const int expert = item.expert, count = item.count, chunks = matmul.shape.chunks;
    const bool is_past_matrix = same_in_warp(line) >= matmul.lines();
    WeightReader<decltype(matmul.weights), Matmul> weights(matmul, expert, line);
    Activations<kTiles> x(stages, item, matmul.activations(item.padded_pair(threadIdx.x / StagedRow::kPieces)));
    x.start_round(chunks);

    Sums sums[kTiles] = {};
#pragma unroll 1
    for (int first = 0; first < chunks; first += kRoundChunks) {
      x.swap_stages();
      x.start_round(chunks - first - kRoundChunks);
      if (is_past_matrix) continue;  // such a warp only helps to copy
#pragma unroll
      for (int i = 0; i < kRoundChunks; ++i) {
        const int chunk = first + i;
        if (chunk >= chunks) break;
        const typename Matmul::Panel panel = weights.take(chunk, i);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) panel.add_product(sums[tile], x.take(tile, i));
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

  template <class Matmul>
  static __device__ void run(const Matmul& matmul, const Item<kItemSize>* items, int item_count, int skip) {
    __shared__ Stage stages[2];  // one is read while the other fills

    // Items and lines share grid x, the only axis that goes past 65,535.
    const int blocks_per_item = cdiv(matmul.lines(), kBlockLines);
    const int item_index = blockIdx.x / blocks_per_item;
    if (item_index >= item_count) return;
    const Item<kItemSize>& item = items[item_index];
    if (skip == item.expert) return;

    // A test inside the loop would become a predicate, and an mma that is switched off still takes its turn.
    const int line = blockIdx.x % blocks_per_item * kBlockLines + threadIdx.x / kQuadSize;
    if (item.count <= kQuads) multiply<1>(matmul, item, line, stages);
    else multiply<kItemSize / kQuads>(matmul, item, line, stages);
  }
};
