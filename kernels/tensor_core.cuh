// The bf16 tensor-core step, mma.m16n8k16, and how its operands lie across a warp.
//
// A warp is 8 quads of 4 lanes. Quad g holds weight rows g and g + 8 and activation row g. Weights take the 16-row
// operand, because a decode step has many weight rows and few tokens.
#pragma once
#include "arithmetic.cuh"

constexpr int kQuads = 8;
constexpr int kQuadSize = kWarpSize / kQuads;
constexpr int kStep = 16;   // inputs in one mma
constexpr int kChunk = 64;  // inputs in one round of loads; k is a multiple of it
constexpr int kSteps = kChunk / kStep;

__device__ inline int lane() { return threadIdx.x % kWarpSize; }
__device__ inline int quad() { return lane() / kQuadSize; }
__device__ inline int lane_in_quad() { return threadIdx.x % kQuadSize; }

// A lane's share of one chunk of its quad's row, as bf16 pairs. In lane t of the quad, word j holds inputs 8j + 2t
// and 8j + 2t + 1, so step s reads words 2s and 2s + 1.
struct Fragment {
  static constexpr int kWords = 2 * kSteps;
  unsigned words[kWords];
};

// A lane's share of the 16 x 8 sums: its quad's two weight rows, times activation rows 2t and 2t + 1.
struct Sums {
  float upper[2], lower[2];
};

// One step for each 16 inputs, in input order. The tensor core truncates as it adds, so any other grouping gives
// other bits. It never mixes two activation rows, so a row's bits do not depend on the rows beside it.
__device__ inline void multiply_chunk(Sums& sums, const Fragment& upper, const Fragment& lower, const Fragment& x) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const int low = 2 * step, high = low + 1;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums.upper[0]), "+f"(sums.upper[1]), "+f"(sums.lower[0]), "+f"(sums.lower[1])
        : "r"(upper.words[low]), "r"(lower.words[low]), "r"(upper.words[high]), "r"(lower.words[high]),
          "r"(x.words[low]), "r"(x.words[high]));
  }
}
