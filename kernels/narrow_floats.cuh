// Turns e2m1 and e4m3 codes into the tensor core's bf16 operands. Every result is exact.
//
// Only integer and bf16 instructions are used: cvt reads e4m3 from sm_89 on, and e2m1 only on Blackwell.
#pragma once
#include "tensor_core.cuh"

// sm_80 has a packed bf16 fma but no packed multiply. Adding -0 changes no value, not even a zero's sign.
__device__ inline unsigned multiply_bf16x2(unsigned a, unsigned b) {
  unsigned product;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(product) : "r"(a), "r"(b), "r"(0x80008000));
  return product;
}

// Decodes bytes 0 and 2 of `codes`.
__device__ inline unsigned e4m3x2_to_bf16x2(unsigned codes) {
  constexpr unsigned kTwoToThe120 = 0x7b807b80;
  const unsigned magnitudes = codes & 0x007f007f, signs = codes & 0x00800080;
  // Only 0x7f, the NaN, carries into bit 7. The multiply spreads that bit over bf16's exponent.
  const unsigned nans = ((magnitudes + 0x00010001) & 0x00800080) * 0xff;
  // Read as bf16, the shifted bits are the value times 2^-120, subnormals included.
  return multiply_bf16x2(signs << 8 | magnitudes << 4 | nans, kTwoToThe120);
}

// Decodes the four low nibbles of `codes`. prmt picks one of 8 bytes for each nibble, so a register pair is the table:
// the high and the low bytes of 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
__device__ inline uint2 e2m1x4_to_bf16x4(unsigned codes) {
  const unsigned magnitudes = codes & 0x7777;
  const unsigned signs = __byte_perm(0x8000, 0, codes >> 3 & 0x1111);
  const unsigned high = __byte_perm(0x3f3f3f00, 0x40404040, magnitudes) | signs;
  const unsigned low = __byte_perm(0xc0800000, 0xc0804000, magnitudes);
  return {__byte_perm(low, high, 0x5140), __byte_perm(low, high, 0x7362)};
}

// Deals a quad's 32 bytes out like cards: lane t brings bytes 8t to 8t + 7, and leaves with bytes t, t + 4, t + 8...
// Memory is fast when each lane loads a contiguous run, but a fragment interleaves the lanes.
__device__ inline uint2 deal_bytes(uint2 bytes) {
#pragma unroll
  for (int distance = 1; distance < kQuadSize; distance *= 2) {
    const bool takes_odd = threadIdx.x & distance;
    const unsigned even = even_bytes(bytes.x, bytes.y), odd = odd_bytes(bytes.x, bytes.y);
    const unsigned received = __shfl_xor_sync(kWholeWarp, takes_odd ? even : odd, distance);
    bytes = takes_odd ? uint2{received, odd} : uint2{even, received};
  }
  return bytes;
}
