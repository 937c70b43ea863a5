// Turns e2m1 and e4m3 codes into the tensor core's bf16 operands. Every result is exact.
//
// Code for every target uses only integer and bf16 instructions: cvt reads e4m3 from sm_89 on, and e2m1 on Blackwell.
#pragma once
#include "tensor_core.cuh"

// Each nibble of `selector` picks one of 8 bytes. Where its top bit is set, which __byte_perm would ignore, the result
// is that byte's top bit 8 times.
__device__ inline unsigned pick_bytes(unsigned first, unsigned second, unsigned selector) {
  unsigned picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(first), "r"(second), "r"(selector));
  return picked;
}

__device__ inline uint2 interleave_bytes(unsigned even, unsigned odd) {
  return {pick_bytes(even, odd, 0x5140), pick_bytes(even, odd, 0x7362)};
}

// Unlike a shift, this costs nothing before a bf16 fma, which can read either half of a register twice.
__device__ inline ushort2 halves_of(unsigned pair) {
  ushort2 halves;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves.x), "=h"(halves.y) : "r"(pair));
  return halves;
}

__device__ inline unsigned in_both_halves(unsigned short half) {
  unsigned pair;
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(half));
  return pair;
}

__device__ inline unsigned fma_bf16x2(unsigned pair, unsigned factors, unsigned addends) {
  unsigned sums;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sums) : "r"(pair), "r"(factors), "r"(addends));
  return sums;
}

// sm_80 has a packed bf16 fma but no packed multiply. Adding -0 changes no value, not even a zero's sign.
__device__ inline unsigned multiply_bf16x2(unsigned pair, unsigned short factor) {
  return fma_bf16x2(pair, in_both_halves(factor), 0x80008000);
}

// A code's exponent goes to the low end of bf16's. That is the value times 2^-120, subnormals included.
__device__ inline uint2 e4m3x4_to_bf16x4(unsigned codes) {
  constexpr unsigned short kTwoToThe120 = 0x7b80;
  // Only 0x7f, the NaN, carries into its top bit, which then fills the byte.
  const unsigned nans = pick_bytes(0, (codes & 0x7f7f7f7f) + 0x01010101, 0xfedc);
  const unsigned high_bytes = (codes & 0x80808080) | (codes >> 4 & 0x07070707) | nans;
  const uint2 tiny = interleave_bytes(codes << 4 & 0xf0f0f0f0, high_bytes);
  return {multiply_bf16x2(tiny.x, kTwoToThe120), multiply_bf16x2(tiny.y, kTwoToThe120)};
}

// From sm_89 on, in fewer instructions. cvt gives only f16, and a float's upper half is its bf16.
__device__ inline unsigned convert_e4m3x2(unsigned short codes) {
  unsigned first, second;
  asm("{ .reg .b32 both; .reg .f16 a, b; cvt.rn.f16x2.e4m3x2 both, %2; mov.b32 {a, b}, both;"
      " cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
      : "=r"(first), "=r"(second)
      : "h"(codes));
  return pick_bytes(first, second, 0x7632);
}

// Decodes the two nibbles of one byte of `codes` in the same way. Multiplies leave the busier logic unit free.
__device__ inline unsigned e2m1x2_to_bf16x2(unsigned codes, int byte) {
  constexpr unsigned short kTwoToThe126 = 0x7e80;
  const unsigned one_in_each_half = pick_bytes(codes & 0x0f0f0f0f, codes >> 4 & 0x0f0f0f0f, 0x8480 + 0x101 * byte);
  // Of the two copies of a nibble, one gives the sign and the other the magnitude.
  const unsigned tiny = one_in_each_half * (1 << 12 | 1 << 6) & 0x81c081c0;
  return multiply_bf16x2(tiny, kTwoToThe126);
}

// Deals a quad's 32 bytes out like cards: lane t brings bytes 8t to 8t + 7, and leaves with bytes t, t + 4, t + 8...
// Memory is fast when each lane loads a contiguous run, but a fragment interleaves the lanes.
__device__ inline uint2 deal_bytes(uint2 bytes) {
  constexpr unsigned kEvenBytes = 0x6420, kOtherBytes = 0x1111, kOtherWord = 0x4444;
  bool is_reversed = false;  // the next round's selector undoes it, which costs less than a swap
#pragma unroll
  for (int distance = 1; distance < kQuadSize; distance *= 2) {
    const bool keeps_odd = threadIdx.x & distance;
    const unsigned kept = kEvenBytes ^ keeps_odd * kOtherBytes ^ is_reversed * kOtherWord;
    const unsigned given = pick_bytes(bytes.x, bytes.y, kept ^ kOtherBytes);
    bytes = {pick_bytes(bytes.x, bytes.y, kept), __shfl_xor_sync(kWholeWarp, given, distance)};
    is_reversed = keeps_odd;
  }
  return is_reversed ? uint2{bytes.y, bytes.x} : bytes;
}
