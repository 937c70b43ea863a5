// Expert matmuls on NVFP4 weights as a checkpoint holds them: e2m1 codes, an e4m3 scale for each 16, and one fp32
// scale for each matrix.
#include "decode_form.cuh"
#include "narrow_floats.cuh"
#include "prompt_form.cuh"

struct Nvfp4 {
  static_assert(kStep == 16 && kSteps == kQuadSize, "a step has one scale, and a lane loads one step's codes");
  static constexpr bool kScalesEachChunk = false;

  const uint2* codes;
  const unsigned* scales;
  const float* tensor_scale;

  struct Packed {
    uint2 codes;
    unsigned scales;
  };

  __device__ Packed load(MatrixShape shape, int expert, int row, int chunk) const {
    const size_t index = (size_t(expert) * shape.height + row) * shape.chunks + chunk;
    return {codes[index * kQuadSize + lane_in_quad()], scales[index]};
  }

  // A code times its scale has at most 6 significant bits, so it is exact in bf16.
  static __device__ Fragment decode(const Packed& packed) {
    const uint2 own = deal_bytes(packed.codes);
    const unsigned step_scales[2] = {e4m3x2_to_bf16x2(packed.scales), e4m3x2_to_bf16x2(packed.scales >> 8)};
    Fragment weights;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint2 values = e2m1x4_to_bf16x4((step < 2 ? own.x : own.y) >> step % 2 * 16);
      const unsigned scale = __byte_perm(step_scales[step % 2], 0, step < 2 ? 0x1010 : 0x3232);
      weights.words[2 * step] = multiply_bf16x2(values.x, scale);
      weights.words[2 * step + 1] = multiply_bf16x2(values.y, scale);
    }
    return weights;
  }

  // With the tensor's scale in it, a weight would no longer be exact in bf16.
  __device__ float finish(int expert, float sum) const { return __fmul_rn(sum, tensor_scale[expert]); }
};

template <class Form, class Epilogue>
__global__ void __launch_bounds__(Form::kThreads)
    multiply_items(const uint2* codes, const unsigned* scales, const float* tensor_scale, const bf16* x,
                   typename Epilogue::Output* __restrict__ y, const Item<Form::kItemSize>* items, const int* item_count,
                   int height, int k, int pairs_per_row, int skip) {
  const RoutedMatmul<Nvfp4, Epilogue> matmul{{codes, scales, tensor_scale}, {height, k / kChunk}, x, pairs_per_row, y};
  Form::run(matmul, items, *item_count, skip);
}
