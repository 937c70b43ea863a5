// Expert matmuls on NVFP4 weights as a checkpoint holds them: e2m1 codes, an e4m3 scale for each 16, and one fp32
// scale for each matrix.
#include "decode_form.cuh"
#include "narrow_floats.cuh"
#include "nvfp4_reader.cuh"
#include "prompt_form.cuh"
#include "wgmma_form.cuh"

struct Nvfp4 {
  static_assert(kStep == 16 && kSteps == kQuadSize, "a step has one scale, and a lane loads one step's codes");
  static constexpr bool kScalesEachChunk = false;
  static constexpr int kChunkBytes = kChunk / 2, kRowsTogether = 1;
  static constexpr bool kHasScales = true;

  const uint2* codes;
  const unsigned* scales;
  const float* tensor_scale;

  struct Packed {
    uint2 codes;
    unsigned scales;
  };

  __device__ Packed load(MatrixShape shape, int expert, int row, int chunk) const {
    const size_t first = (size_t(expert) * shape.height + row) * shape.chunks;
    const uint2* own_codes = codes + first * kQuadSize + lane_in_quad();
    return {own_codes[chunk * kQuadSize], (scales + first)[chunk]};
  }

  __device__ const unsigned* scale_word(MatrixShape shape, int expert, int row, int chunk) const {
    return scales + (size_t(expert) * shape.height + row) * shape.chunks + chunk;
  }

  // A code times its scale has at most 6 significant bits, so it is exact in bf16.
  static __device__ Fragment decode(const Packed& packed) {
    const uint2 own = deal_bytes(packed.codes);
    const uint2 step_scales = e4m3x4_to_bf16x4(packed.scales);
    const ushort2 front = halves_of(step_scales.x), back = halves_of(step_scales.y);
    Fragment weights;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      weights.words[j] = multiply_bf16x2(e2m1x2_to_bf16x2(own.x, j), j < 2 ? front.x : front.y);
      weights.words[j + 4] = multiply_bf16x2(e2m1x2_to_bf16x2(own.y, j), j < 2 ? back.x : back.y);
    }
    return weights;
  }

  static __device__ Fragment decode_staged(const void* panel, int row, unsigned step_scales) {
    return decode({static_cast<const uint2*>(panel)[row * kQuadSize + lane_in_quad()], step_scales});
  }

  // With the tensor's scale in it, a weight would no longer be exact in bf16.
  __device__ float finish(int expert, float sum) const { return __fmul_rn(sum, tensor_scale[expert]); }
};

template <class Form, class Epilogue>
__global__ void __launch_bounds__(Form::kThreads, Form::kLeastBlocks)
    multiply_items(const uint2* codes, const unsigned* scales, const float* tensor_scale, const bf16* x,
                   typename Epilogue::Output* __restrict__ y, const Item<Form::kItemSize>* items, const int* item_count,
                   int height, int k, int pairs_per_row, int skip) {
  const RoutedMatmul<Nvfp4, Epilogue> matmul{{codes, scales, tensor_scale}, {height, k / kChunk}, x, pairs_per_row, y};
  Form::run(matmul, items, *item_count, skip);
}

template <class Epilogue>
__global__ void __launch_bounds__(WgmmaPrompt<Nvfp4, Epilogue>::kThreads, 1)
    multiply_by_wgmma(const __grid_constant__ CUtensorMap codes, const unsigned* scales, const float* tensor_scale,
                      const bf16* x, typename Epilogue::Output* __restrict__ y, const Item<128>* items,
                      const int* item_count, int height, int k, int pairs_per_row, int skip) {
  const Nvfp4 weights{nullptr, scales, tensor_scale};
  const RoutedMatmul<Nvfp4, Epilogue> matmul{weights, {height, k / kChunk}, x, pairs_per_row, y};
  WgmmaPrompt<Nvfp4, Epilogue>::run(matmul, codes, items, *item_count, skip);
}
