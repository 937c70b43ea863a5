// WMMA, ldmatrix and its kin, and cp.async.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

#include "common.cuh"
using namespace nvcuda::wmma;

template <class T>
__device__ T element(unsigned word) { return T(uniform(word, 4.f)); }
template <>
__device__ signed char element(unsigned word) { return word; }
template <>
__device__ unsigned char element(unsigned word) { return word; }
template <>
__device__ int element(unsigned word) { return int(word) >> 4; }

template <class Fragment>
__device__ void add_registers(Results& results, const Fragment& fragment) {
  unsigned words[sizeof(fragment.x) / 4];
  memcpy(words, fragment.x, sizeof(words));
  for (unsigned word : words) results.add(word);
}

// Records each fragment's registers too, since kernels come to depend on their layout.
template <int M, int N, int K, class In, class Sum, class LayoutA, class LayoutB, layout_t kLayoutC, class Tag = In>
__device__ void product(const unsigned* in, unsigned* out) {
  constexpr int kStride = 48, kSize = 32 * kStride;
  __shared__ __align__(32) In a[kSize], b[kSize];
  __shared__ __align__(32) Sum c[kSize];
  in += 3 * kSize * blockIdx.x;
  for (int i = threadIdx.x; i < kSize; i += 32)
    a[i] = element<In>(in[i]), b[i] = element<In>(in[kSize + i]), c[i] = element<Sum>(in[2 * kSize + i]);
  __syncwarp();
  fragment<matrix_a, M, N, K, Tag, LayoutA> left;
  fragment<matrix_b, M, N, K, Tag, LayoutB> right;
  fragment<accumulator, M, N, K, Sum> sum;
  load_matrix_sync(left, a, kStride), load_matrix_sync(right, b, kStride), load_matrix_sync(sum, c, kStride, kLayoutC);
  Results results(out);
  add_registers(results, left), add_registers(results, right), add_registers(results, sum);
  mma_sync(sum, left, right, sum);
  add_registers(results, sum);
  store_matrix_sync((Sum*)(out + 8192 + kSize * blockIdx.x), sum, kStride, kLayoutC);
}

#define PRODUCT(name, ...) KERNEL(wmma_##name, 32) { product<__VA_ARGS__>(in, out); }
PRODUCT(f16_square, 16, 16, 16, __half, float, row_major, col_major, mem_row_major)
PRODUCT(f16_square_turned, 16, 16, 16, __half, float, col_major, row_major, mem_col_major)
PRODUCT(f16_sums, 16, 16, 16, __half, __half, row_major, row_major, mem_row_major)
PRODUCT(f16_tall, 32, 8, 16, __half, float, row_major, col_major, mem_row_major)
PRODUCT(f16_wide, 8, 32, 16, __half, float, row_major, col_major, mem_row_major)
PRODUCT(f16_tall_sums, 32, 8, 16, __half, __half, col_major, row_major, mem_col_major)
PRODUCT(f16_wide_sums, 8, 32, 16, __half, __half, col_major, row_major, mem_col_major)
PRODUCT(bf16_square, 16, 16, 16, __nv_bfloat16, float, row_major, row_major, mem_row_major)
PRODUCT(bf16_tall, 32, 8, 16, __nv_bfloat16, float, col_major, col_major, mem_col_major)
PRODUCT(bf16_wide, 8, 32, 16, __nv_bfloat16, float, row_major, col_major, mem_row_major)
PRODUCT(tf32, 16, 16, 8, float, float, row_major, col_major, mem_row_major, precision::tf32)
PRODUCT(tf32_turned, 16, 16, 8, float, float, col_major, row_major, mem_col_major, precision::tf32)
PRODUCT(s8_square, 16, 16, 16, signed char, int, row_major, col_major, mem_row_major)
PRODUCT(u8_tall, 32, 8, 16, unsigned char, int, col_major, row_major, mem_row_major)
PRODUCT(s8_wide, 8, 32, 16, signed char, int, row_major, col_major, mem_col_major)

KERNEL(matrix_moves, 32) {
  __shared__ __align__(16) unsigned tile[256];
  Results results(out);
  for (int i = threadIdx.x; i < 256; i += 32) tile[i] = in[256 * blockIdx.x + i];
  __syncwarp();
  const unsigned row = __cvta_generic_to_shared(tile + 4 * (threadIdx.x * 37 % 64));
  unsigned r[4] = {};
#define MOVE(text)                                                                          \
  asm volatile(text : "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3]) : "r"(row) : "memory"); \
  __syncwarp();                                                                             \
  for (unsigned word : r) results.add(word);
  MOVE("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];")
  MOVE("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%3, %2, %1, %0};")
  MOVE("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%1, %2}, [%4];")
  MOVE("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%4], {%3};")
  MOVE("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%4];")
  MOVE("movmatrix.sync.aligned.m8n8.trans.b16 %1, %2;")
  MOVE("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%4], {%1, %3};")
  MOVE("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];")
}

KERNEL(async_copies, 64) {
  __shared__ __align__(16) unsigned tile[3][256];
  Results results(out);
  const unsigned* from = in + 4 * thread_number();
  const unsigned to = __cvta_generic_to_shared(tile[0] + 4 * threadIdx.x);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(threadIdx.x % 17));
  asm volatile("cp.async.commit_group;");
  asm volatile("cp.async.ca.shared.global.L2::128B [%0+1024], [%1+8], 8;" ::"r"(to), "l"(from));
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.ca.shared.global [%0+2048], [%1], 4, p; }" ::"r"(to),
               "l"(from), "r"(threadIdx.x & 1));
  asm volatile("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory");
  __syncthreads();
  for (int i = 0; i < 4; ++i) results.add(tile[0][64 * i + threadIdx.x]);
  asm volatile("cp.async.wait_all;" ::: "memory");
  results.add(tile[1][4 * threadIdx.x + 1]), results.add(tile[2][4 * threadIdx.x]);
}
