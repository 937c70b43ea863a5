// Expert matmuls on bf16 weights that repack() has put in fragment order.
#include "bf16_repack.cuh"
#include "decode_form.cuh"
#include "prompt_form.cuh"
#include "wgmma_form.cuh"

struct PackedBf16 {
  static constexpr int kBlocksPerChunk = kChunk / kBlockInputs;
  static constexpr bool kScalesEachChunk = false;
  static constexpr int kChunkBytes = kChunk * sizeof(bf16), kRowsTogether = kQuads;
  static constexpr bool kHasScales = false;
  static constexpr int kChunksAhead = 2;

  const LaneWords* blocks;

  struct Packed {
    LaneWords blocks[kBlocksPerChunk];
  };

  __device__ Packed load(MatrixShape shape, int expert, int row, int chunk) const {
    const size_t first = (size_t(expert) * shape.height + row) / kQuads * shape.chunks;
    const LaneWords* own = blocks + first * kBlocksPerChunk * kWarpSize + row % kQuads * kQuadSize + lane_in_quad();
    Packed packed;
#pragma unroll
    for (int block = 0; block < kBlocksPerChunk; ++block)
      packed.blocks[block] = own[(chunk * kBlocksPerChunk + block) * kWarpSize];
    return packed;
  }

  static __device__ Fragment decode(const Packed& packed) {
    Fragment weights;
#pragma unroll
    for (int j = 0; j < Fragment::kWords; ++j)
      weights.words[j] = packed.blocks[j / LaneWords::kWords].words[j % LaneWords::kWords];
    return weights;
  }

  // A panel is a matrix of one chunk, in the same order.
  static __device__ Fragment decode_staged(const void* panel, int row, unsigned) {
    return decode(PackedBf16{static_cast<const LaneWords*>(panel)}.load({0, 1}, 0, row, 0));
  }

  __device__ float finish(int, float sum) const { return sum; }
};

template <class Form, class Epilogue>
__global__ void __launch_bounds__(Form::kThreads, Form::kLeastBlocks)
    multiply_items(const LaneWords* packed, const bf16* x, typename Epilogue::Output* __restrict__ y,
                   const Item<Form::kItemSize>* items, const int* item_count, int height, int k, int pairs_per_row,
                   int skip) {
  const RoutedMatmul<PackedBf16, Epilogue> matmul{{packed}, {height, k / kChunk}, x, pairs_per_row, y};
  Form::run(matmul, items, *item_count, skip);
}

template <class Epilogue>
__global__ void __launch_bounds__(WgmmaPrompt<PackedBf16, Epilogue>::kThreads, 1)
    multiply_by_wgmma(const __grid_constant__ CUtensorMap codes, const bf16* x,
                      typename Epilogue::Output* __restrict__ y, const Item<128>* items, const int* item_count,
                      int height, int k, int pairs_per_row, int skip) {
  const RoutedMatmul<PackedBf16, Epilogue> matmul{{}, {height, k / kChunk}, x, pairs_per_row, y};
  WgmmaPrompt<PackedBf16, Epilogue>::run(matmul, codes, items, *item_count, skip);
}
