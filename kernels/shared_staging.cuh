// Global memory to shared memory by cp.async, and shared memory to fragments by ldmatrix.
#pragma once
#include "tensor_core.cuh"

__device__ inline unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// The copy passes through no register, so the thread goes on at once. `.cg` keeps it out of L1. A blank copy reads
// nothing and writes zeros.
__device__ inline void start_copy(unsigned to_shared, const void* from_global, bool is_blank) {
  asm volatile(
      "{ .reg .pred blank; setp.ne.b32 blank, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, blank; }"
      :
      : "r"(to_shared), "l"(from_global), "r"(int(is_blank))
      : "memory");
}

__device__ inline void start_copy(uint4* to_shared, const void* from_global, bool is_blank) {
  start_copy(shared_address(to_shared), from_global, is_blank);
}

// The same from one of many rows, or nothing if `row` is negative. With the address worked out in here, the compiler
// keeps the row in one register and not a pointer in two.
__device__ inline void start_row_copy(uint4* to_shared, const uint4* in_row_0, int row, unsigned row_bytes) {
  asm volatile(
      "{ .reg .pred wanted; .reg .b64 from; setp.ge.s32 wanted, %2, 0; mad.wide.u32 from, %2, %3, %1;"
      " @wanted cp.async.cg.shared.global [%0], [from], 16; }"
      :
      : "r"(shared_address(to_shared)), "l"(in_row_0), "r"(row), "r"(row_bytes)
      : "memory");
}

// `.ca` keeps the words beside it in L1, for the next chunks.
__device__ inline void start_word_copy(unsigned* to_shared, const void* from_global) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
               :
               : "r"(shared_address(to_shared)), "l"(from_global)
               : "memory");
}

// Waits for this thread's own copies. Other threads' copies need a barrier too.
__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// One chunk of one activation row. ldmatrix reads the same 16 bytes of 8 rows at once, and the padding moves each
// row on by 4 banks, so that the 8 do not collide.
struct StagedRow {
  static constexpr int kPieces = kChunk * sizeof(bf16) / sizeof(uint4);
  static_assert(kPieces == Fragment::kWords, "ldmatrix spreads one piece over one word of a quad");
  uint4 pieces[kPieces];
  uint4 padding;
};

// Each ldmatrix fills four words, and lane 8m + g gives the address for word m of the row that quad g gets.
__device__ inline unsigned fragment_address(const StagedRow& row) {
  return shared_address(row.pieces + lane() / kQuads);
}

__device__ inline Fragment load_fragment(unsigned address) {
  Fragment x;
#pragma unroll
  for (int j = 0; j < Fragment::kWords; j += 4)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x.words[j]), "=r"(x.words[j + 1]), "=r"(x.words[j + 2]), "=r"(x.words[j + 3])
                 : "r"(address + j * unsigned(sizeof(uint4)))
                 : "memory");
  return x;
}

// Quad g gets rows[g].
__device__ inline Fragment load_staged(const StagedRow* rows) {
  return load_fragment(fragment_address(rows[lane() % kQuads]));
}
