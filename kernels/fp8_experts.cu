// Expert matmuls on e4m3 weights with an fp32 scale for each 128 x 128 block. Blocks at the edges may be partial.
#include "decode_form.cuh"
#include "narrow_floats.cuh"
#include "prompt_form.cuh"
#include "wgmma_form.cuh"

struct Fp8Block {
  static constexpr int kBlock = 128;
  static_assert(kBlock % kChunk == 0, "a chunk of a row has one scale");
  // A code times an fp32 scale is not exact in bf16, so the tensor core gets the bare codes.
  static constexpr bool kScalesEachChunk = true;
  static constexpr int kChunkBytes = kChunk, kRowsTogether = 1;
  static constexpr bool kHasScales = true;
  static constexpr int kChunksAhead = 4;

  const uint4* codes;
  const float* scales;

  struct Packed {
    uint4 codes;
    float scale;
  };
  static_assert(kQuadSize * sizeof(uint4) == kChunk, "a quad loads a chunk of a row at once");

  __device__ const float* scale_word(MatrixShape shape, int expert, int row, int chunk) const {
    const size_t block_row = size_t(expert) * cdiv(shape.height, kBlock) + row / kBlock;
    const float* row_scales = scales + block_row * cdiv(shape.chunks * kChunk, kBlock);
    return row_scales + chunk * kChunk / kBlock;
  }

  __device__ Packed load(MatrixShape shape, int expert, int row, int chunk) const {
    const uint4* own_codes = codes + (size_t(expert) * shape.height + row) * shape.chunks * kQuadSize + lane_in_quad();
    return {own_codes[chunk * kQuadSize], *scale_word(shape, expert, row, chunk)};
  }

  // Byte j of `even` and of `odd` are the two inputs of word j.
  static __device__ Fragment decode(const Packed& packed) {
    const uint4 run = packed.codes;
    const uint2 even = deal_bytes({even_bytes(run.x, run.y), even_bytes(run.z, run.w)});
    const uint2 odd = deal_bytes({odd_bytes(run.x, run.y), odd_bytes(run.z, run.w)});
    const uint2 front = interleave_bytes(even.x, odd.x), back = interleave_bytes(even.y, odd.y);
    const unsigned steps[kSteps] = {front.x, front.y, back.x, back.y};
    Fragment weights;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint2 values = e4m3x4_to_bf16x4(steps[step]);
      weights.words[2 * step] = values.x;
      weights.words[2 * step + 1] = values.y;
    }
    return weights;
  }

  // From shared memory a lane can pick its own inputs, with no shuffle. TMA has XORed each step's place in its row with
  // two bits of the row's number, so that no two of a warp's rows meet in a bank.
  static __device__ Fragment decode_staged(const void* panel, int row, unsigned) {
    using Step = unsigned short[2][kQuadSize];
    const Step* steps = static_cast<const Step*>(panel) + row * kSteps;
    Fragment weights;
#pragma unroll
    for (int j = 0; j < Fragment::kWords; ++j)
      weights.words[j] = convert_e4m3x2(steps[j / 2 ^ row / 2 % kSteps][j % 2][lane_in_quad()]);
    return weights;
  }

  __device__ float finish(int, float sum) const { return sum; }
};

template <class Form, class Epilogue>
__global__ void __launch_bounds__(Form::kThreads, Form::kLeastBlocks)
    multiply_items(const uint4* codes, const float* scales, const bf16* x, typename Epilogue::Output* __restrict__ y,
                   const Item<Form::kItemSize>* items, const int* item_count, int height, int k, int pairs_per_row,
                   int skip) {
  const RoutedMatmul<Fp8Block, Epilogue> matmul{{codes, scales}, {height, k / kChunk}, x, pairs_per_row, y};
  Form::run(matmul, items, *item_count, skip);
}

template <class Epilogue>
__global__ void __launch_bounds__(WgmmaPrompt<Fp8Block, Epilogue>::kThreads, 1)
    multiply_by_wgmma(const __grid_constant__ CUtensorMap codes, const float* scales, const bf16* x,
                      typename Epilogue::Output* __restrict__ y, const Item<128>* items, const int* item_count,
                      int height, int k, int pairs_per_row, int skip) {
  const RoutedMatmul<Fp8Block, Epilogue> matmul{{nullptr, scales}, {height, k / kChunk}, x, pairs_per_row, y};
  WgmmaPrompt<Fp8Block, Epilogue>::run(matmul, codes, items, *item_count, skip);
}
