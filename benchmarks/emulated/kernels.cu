// Three ordinary kernels, for timing the emulator.
#include <cuda_bf16.h>
using bf16 = __nv_bfloat16;

__device__ float sum_of_warp(float value) {
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

// y = w x. A warp takes a row, and each lane loads 16 bytes at a time.
extern "C" __global__ void gemv(float* y, const uint4* x, const uint4* w, int k) {
  const int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  float sum = 0;
  for (int piece = lane; piece < k / 8; piece += 32) {
    const uint4 left = w[size_t(row) * (k / 8) + piece], right = x[piece];
    for (int i = 0; i < 8; ++i)
      sum = fmaf(float(reinterpret_cast<const bf16*>(&left)[i]), float(reinterpret_cast<const bf16*>(&right)[i]), sum);
  }
  sum = sum_of_warp(sum);
  if (lane == 0) y[row] = sum;
}

// RMSNorm. A block takes a row.
extern "C" __global__ void rms_norm(bf16* y, const bf16* x, const bf16* w, int k) {
  __shared__ float sums[32];
  const size_t start = size_t(blockIdx.x) * k;
  float sum = 0;
  for (int i = threadIdx.x; i < k; i += blockDim.x) sum = fmaf(float(x[start + i]), float(x[start + i]), sum);
  sum = sum_of_warp(sum);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = sum_of_warp(threadIdx.x % 32 < blockDim.x / 32 ? sums[threadIdx.x % 32] : 0.f);
  const float scale = rsqrtf(sum / k + 1e-6f);
  for (int i = threadIdx.x; i < k; i += blockDim.x) y[start + i] = float(x[start + i]) * scale * float(w[i]);
}

constexpr int kTile = 64, kDepth = 32, kPitch = kDepth + 8;

__device__ void load_matrices(unsigned (&to)[4], const bf16* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(unsigned(__cvta_generic_to_shared(row))));
}

// y = x w^T. A block of 4 warps takes 64 x 64 outputs, through two stages of cp.async, ldmatrix and mma.
extern "C" __global__ void gemm(float* y, const bf16* x, const bf16* w, int k) {
  __shared__ __align__(16) bf16 stages[2][2][kTile][kPitch];
  const bf16* operands[2] = {x + size_t(blockIdx.y) * kTile * k, w + size_t(blockIdx.x) * kTile * k};
  const auto fetch = [&](int step) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = i % 2 * 32 + threadIdx.x / 4, column = threadIdx.x % 4 * 8;
      const unsigned to = __cvta_generic_to_shared(&stages[step % 2][i / 2][row][column]);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to),
                   "l"(operands[i / 2] + row * k + step * kDepth + column));
    }
  };
  const int lane = threadIdx.x % 32, top = threadIdx.x / 64 * 32, left = threadIdx.x / 32 % 2 * 32;
  float sums[2][4][4] = {};
  fetch(0);
  for (int step = 0; step < k / kDepth; ++step) {
    asm volatile("cp.async.wait_all;");
    __syncthreads();
    if (step + 1 < k / kDepth) fetch(step + 1);
#pragma unroll
    for (int depth = 0; depth < kDepth; depth += 16) {
      unsigned a[2][4], b[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        load_matrices(a[i], &stages[step % 2][0][top + 16 * i + lane % 16][depth + lane / 16 * 8]);
        load_matrices(b[i], &stages[step % 2][1][left + 16 * i + lane / 16 * 8 + lane % 8][depth + (lane & 8)]);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float* c = sums[i / 4][i % 4];
        const unsigned *p = a[i / 4], *q = b[i % 4 / 2] + i % 2 * 2;
        asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
            "{%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3]), "r"(q[0]), "r"(q[1]));
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int row = blockIdx.y * kTile + top + i / 2 / 4 * 16 + i % 2 * 8 + lane / 4;
    const int column = blockIdx.x * kTile + left + i / 2 % 4 * 8 + lane % 4 * 2;
    const float* c = sums[i / 2 / 4][i / 2 % 4] + i % 2 * 2;
    *reinterpret_cast<float2*>(y + size_t(row) * gridDim.x * kTile + column) = {c[0], c[1]};
  }
}
