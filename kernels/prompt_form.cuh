// The routed matmul for many tokens, where the tensor cores set the pace.
//
// A block takes 64 lines (128 weight rows) times an item of 64 pairs. All its warps read the same activations, which
// are gathered into shared memory a few chunks ahead. No two warps share a weight, so weights go straight to registers.
#pragma once
#include "routed_matmul.cuh"
#include "shared_staging.cuh"

struct Prompt {
  static constexpr int kItemSize = 64;
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kStages = 3;
  static constexpr int kTiles = kItemSize / kQuads;
  static constexpr int kWarpLines = 2 * kQuads;  // two panels, so that each ldmatrix feeds twice as many steps
  static constexpr int kBlockLines = kWarps * kWarpLines;

  union Shared {
    StagedRow stages[kStages][kItemSize];
    float2 sums[kItemSize][kBlockLines + 2];  // the padding puts a quad's four pairs in different banks
  };

  // A thread copies the same piece of every kRowsAtOnce-th row, so neighbours read one row's chunk together.
  struct Gather {
    static constexpr int kRowsAtOnce = kThreads / StagedRow::kPieces;
    static_assert(kItemSize % kRowsAtOnce == 0, "every thread copies the same number of pieces");
    static constexpr int kCopies = kItemSize / kRowsAtOnce;

    const int first_place = threadIdx.x / StagedRow::kPieces, piece = threadIdx.x % StagedRow::kPieces;
    const bf16* rows[kCopies];

    template <class Matmul>
    __device__ Gather(const Matmul& matmul, const Item<kItemSize>& item) {
#pragma unroll
      for (int i = 0; i < kCopies; ++i) rows[i] = matmul.activations(item.padded_pair(first_place + i * kRowsAtOnce));
    }

    // Past the last chunk the group is empty, but is still closed: waits count groups.
    __device__ void start(Shared& shared, int chunk, int chunks) const {
      if (chunk < chunks) {
#pragma unroll
        for (int i = 0; i < kCopies; ++i)
          start_copy(shared.stages[chunk % kStages][first_place + i * kRowsAtOnce].pieces + piece,
                     reinterpret_cast<const uint4*>(rows[i] + chunk * kChunk) + piece);
      }
      close_copy_group();
    }
  };

  template <class Matmul>
  static __device__ void run(const Matmul& matmul, const Item<kItemSize>* items, int item_count, int skip) {
    __shared__ Shared shared;

    // An item's blocks are neighbours on grid x, so they run together and find its activations in L2.
    const int blocks_per_item = cdiv(matmul.lines(), kBlockLines);
    const int index = blockIdx.x / blocks_per_item;
    if (index >= item_count) return;
    const Item<kItemSize>& item = items[index];
    if (item.expert == skip) return;

    const int expert = item.expert, count = item.count, chunks = matmul.shape.chunks;
    const int block_line = blockIdx.x % blocks_per_item * kBlockLines;
    const int warp_line = threadIdx.x / kWarpSize * kWarpLines;
    const int line = block_line + warp_line + quad();

    const Gather gather(matmul, item);
#pragma unroll
    for (int chunk = 0; chunk < kStages - 1; ++chunk) gather.start(shared, chunk, chunks);
    typename Matmul::PackedLine next[2];
    const auto load_weights = [&](int chunk) {
      next[0] = matmul.load(expert, line, chunk);
      next[1] = matmul.load(expert, line + kQuads, chunk);
    };
    load_weights(0);

    Sums sums[kTiles][2] = {};
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      wait_for_copies<kStages - 2>();
      __syncthreads();  // this chunk has arrived, and no warp still reads the stage that is refilled next
      gather.start(shared, chunk + kStages - 1, chunks);
      if (block_line + warp_line >= matmul.lines()) continue;  // a warp past the matrix only helps to gather

      const typename Matmul::Panel panels[2] = {next[0], next[1]};
      if (chunk + 1 < chunks) load_weights(chunk + 1);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        if (tile * kQuads >= count) break;
        const Fragment x = load_staged(shared.stages[chunk % kStages] + tile * kQuads);
        panels[0].add_product(sums[tile][0], x);
        panels[1].add_product(sums[tile][1], x);
      }
    }

    // In registers, neighbouring lanes hold different pairs. Through shared memory, they store neighbouring columns.
    __syncthreads();
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        float2* to = shared.sums[tile * kQuads + 2 * lane_in_quad() + i] + warp_line + quad();
        to[0] = {sums[tile][0].upper[i], sums[tile][0].lower[i]};
        to[kQuads] = {sums[tile][1].upper[i], sums[tile][1].lower[i]};
      }
    }
    __syncthreads();

    static_assert(kThreads % kBlockLines == 0, "a thread stores the same line of each of its pairs");
    const int own_line = threadIdx.x % kBlockLines;
#pragma unroll 1
    for (int place = threadIdx.x / kBlockLines; place < count; place += kThreads / kBlockLines) {
      const float2 sum = shared.sums[place][own_line];
      matmul.store(expert, item.pairs[place], block_line + own_line, sum.x, sum.y);
    }
  }
};
