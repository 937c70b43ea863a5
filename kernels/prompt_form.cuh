// The routed matmul for many tokens, where the tensor cores set the pace.
//
// A block takes 64 lines (128 weight rows) times an item of 128 pairs: about as many sums as its registers hold, so
// that each weight is read and decoded for many pairs. All its warps read the same activations, which are gathered
// into shared memory a chunk ahead. No two warps share a weight, so weights go straight to registers.
#pragma once
#include "routed_matmul.cuh"
#include "shared_staging.cuh"

struct Prompt {
  static constexpr int kItemSize = 128;
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpSize;
  // For __launch_bounds__. Without it, ptxas saves registers by moving each load down to its first use.
  static constexpr int kLeastBlocks = 1;
  static constexpr int kStages = 2;  // one is read while the other fills
  static constexpr int kTiles = kItemSize / kQuads;
  static constexpr int kTilesAtOnce = 2;         // an mma waits for the one before on its sums, so tiles take turns
  static constexpr int kWarpLines = 2 * kQuads;  // two panels, so that each ldmatrix feeds twice as many steps
  static constexpr int kBlockLines = kWarps * kWarpLines;
  static constexpr int kStoredAtOnce = 64;  // pairs; the sums of all would not fit static shared memory

  struct Shared {
    int pairs[kItemSize];
    union {
      StagedRow stages[kStages][kItemSize];
      float2 sums[kStoredAtOnce][kBlockLines + 2];  // the padding puts a quad's four pairs in different banks
    };
  };

  // A thread copies the same piece of every kRowsAtOnce-th row, so neighbours read one row's chunk together.
  struct Gather {
    static constexpr int kRowsAtOnce = kThreads / StagedRow::kPieces;
    static_assert(kItemSize % kRowsAtOnce == 0, "every thread copies the same number of pieces");
    static constexpr int kCopies = kItemSize / kRowsAtOnce;

    const int first_place = threadIdx.x / StagedRow::kPieces, piece = threadIdx.x % StagedRow::kPieces;
    const bf16* x;
    size_t row_offsets[kCopies];  // in bytes

    template <class Matmul>
    __device__ Gather(const Matmul& matmul, const Item<kItemSize>& item) : x(matmul.x) {
      const unsigned row_bytes = matmul.shape.chunks * kChunk * sizeof(bf16);
#pragma unroll
      for (int i = 0; i < kCopies; ++i) {
        const unsigned pair = item.padded_pair(first_place + i * kRowsAtOnce);
        row_offsets[i] = size_t(pair / matmul.pairs_per_row) * row_bytes;
      }
    }

    // Places past the count get zeros. Copies of the last row would all queue for the same line of L2.
    __device__ void start(StagedRow* stage, int chunk, int count) const {
      const uint4* in_row_0 = reinterpret_cast<const uint4*>(x + chunk * kChunk) + piece;
#pragma unroll
      for (int i = 0; i < kCopies; ++i)
        start_copy(stage[first_place + i * kRowsAtOnce].pieces + piece,
                   reinterpret_cast<const char*>(in_row_0) + row_offsets[i], i * kRowsAtOnce >= count - first_place);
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
    const int expert = item.expert, count = item.count, chunks = matmul.shape.chunks;
    if (item.expert == skip) return;

    const int block_line = blockIdx.x % blocks_per_item * kBlockLines;
    const int warp_line = threadIdx.x / kWarpSize * kWarpLines;
    const int line = block_line + warp_line + quad();
    // A warp past the matrix has nothing to multiply. The shuffle shows the compiler that its lanes branch together.
    const int warp_pairs = __shfl_sync(kWholeWarp, block_line + warp_line < matmul.lines() ? count : 0, 0);

    typename Matmul::PackedLine next[2];
    const auto load_weights = [&](int chunk) {
      next[0] = matmul.load(expert, line, chunk);
      next[1] = matmul.load(expert, line + kQuads, chunk);
    };
    load_weights(0);
    const Gather gather(matmul, item);
    gather.start(shared.stages[0], 0, count);
    static_assert(kThreads == kItemSize, "a thread brings one pair, so that no store waits for global memory");
    shared.pairs[threadIdx.x] = item.padded_pair(threadIdx.x);

    Sums sums[kTiles][2] = {};
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      // The last turn fetches too, though nothing of use: with no branch, the compiler can mix loads into the decoding.
      const typename Matmul::Panel panels[2] = {next[0], next[1]};
      load_weights(min(chunk + 1, chunks - 1));
      wait_for_copies();
      __syncthreads();  // this chunk has arrived, and no warp still reads the stage that is refilled next
      gather.start(shared.stages[(chunk + 1) % kStages], chunk + 1, chunk + 1 == chunks ? 0 : count);

      // Tiles are loaded a group ahead, because the compiler moves no load up across the break.
      const StagedRow* stage = shared.stages[chunk % kStages];
      Fragment ring[kTilesAtOnce];
#pragma unroll
      for (int tile = 0; tile < kTilesAtOnce; ++tile) ring[tile] = load_staged(stage + tile * kQuads);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        Fragment& x = ring[tile % kTilesAtOnce];
        panels[0].add_product(sums[tile][0], x);
        panels[1].add_product(sums[tile][1], x);
        if (tile + kTilesAtOnce < kTiles) x = load_staged(stage + (tile + kTilesAtOnce) * kQuads);
        if ((tile + 1) % kTilesAtOnce == 0 && (tile + 1) * kQuads >= warp_pairs) break;
      }
    }
    wait_for_copies();  // the sums take the place of the stages

    // In registers, neighbouring lanes hold different pairs. Through shared memory, they store neighbouring columns.
#pragma unroll
    for (int first = 0; first < kItemSize; first += kStoredAtOnce) {
      if (first >= count) break;
      __syncthreads();
#pragma unroll
      for (int place = 0; place < kStoredAtOnce; place += kQuads) {
        const Sums* own = sums[(first + place) / kQuads];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          float2* to = shared.sums[place + 2 * lane_in_quad() + i] + warp_line + quad();
          to[0] = {own[0].upper[i], own[0].lower[i]};
          to[kQuads] = {own[1].upper[i], own[1].lower[i]};
        }
      }
      __syncthreads();

      static_assert(kThreads % kBlockLines == 0, "a thread stores the same line of each of its pairs");
      const int own_line = threadIdx.x % kBlockLines, places = min(count - first, kStoredAtOnce);
      if (block_line + own_line >= matmul.lines()) continue;  // spares the loop the test in store()
#pragma unroll 4
      for (int place = threadIdx.x / kBlockLines; place < places; place += kThreads / kBlockLines) {
        const float2 sum = shared.sums[place][own_line];
        matmul.store(expert, shared.pairs[first + place], block_line + own_line, sum.x, sum.y);
      }
    }
  }
};
