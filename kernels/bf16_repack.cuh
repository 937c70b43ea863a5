// Repacks bf16 matrices, once at load time, into blocks that are already in the tensor core's order.
//
// A block is 8 rows by 32 inputs: 16 bytes for each lane, half of a Fragment. A warp reads it as 512 contiguous bytes
// and shuffles nothing. Blocks are ordered by expert, then rows, then inputs.
#pragma once
#include "tensor_core.cuh"

constexpr int kBlockInputs = 32;

struct alignas(16) LaneWords {
  static constexpr int kWords = 4;
  unsigned words[kWords];
};
static_assert(kWarpSize * sizeof(LaneWords) == kQuads * kBlockInputs * sizeof(bf16), "a warp holds one block");

// A warp writes one block. The strides tell the source layouts apart: (k, 1) for [n, k], and (1, n) for [k, n].
// Values move as integers, so a NaN keeps its payload.
template <int kWarps>
__global__ void repack(const unsigned short* w, LaneWords* packed, int experts, int n, int k, size_t row_stride,
                       size_t input_stride) {
  const size_t block = size_t(blockIdx.x) * kWarps + threadIdx.x / kWarpSize;
  const int blocks_per_row = k / kBlockInputs;
  const size_t stacked_row = block / blocks_per_row * kQuads + quad();
  const size_t expert = stacked_row / n;
  if (expert >= experts) return;

  const unsigned short* row = w + expert * n * k + stacked_row % n * row_stride;
  LaneWords own;
#pragma unroll
  for (int j = 0; j < LaneWords::kWords; ++j) {
    const int input = block % blocks_per_row * kBlockInputs + 2 * (j * kQuadSize + lane_in_quad());
    own.words[j] = row[input * input_stride] | unsigned(row[(input + 1) * input_stride]) << 16;
  }
  packed[block * kWarpSize + lane()] = own;
}
