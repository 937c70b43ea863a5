// From the e2m1 codes that a quad has loaded to scaled bf16 operands, in few instructions: a deal, then a look-up.
#pragma once
#include "narrow_floats.cuh"

// Keeps a constant in a register. ptxas would make it again before each use, but it does not know that threadIdx.y
// is 0, and it repeats no shuffle.
__device__ inline unsigned in_register(unsigned value) { return __shfl_xor_sync(kWholeWarp, value + threadIdx.y, 0); }

// Deals bytes out on the tensor core, which is otherwise mostly idle. An integer mma adds up the bytes of a whole quad,
// so a matrix that is nearly all zeros moves them from lane to lane, with no shuffle and no work for the logic unit.
struct ByteDealer {
  // The matrix's column 2t + i, which is quad 2t + i's operand, picks byte t of lane 2 * half + i.
  static __device__ unsigned column(int half) {
    return in_register(lane_in_quad() == 2 * half + quad() % 2 ? 1 << quad() / 2 * 8 : 0);
  }
  const unsigned columns[2] = {column(0), column(1)};

  // Half a quad has 8 words. Lane t gets byte t of each, two to a word: of words 0 and 2, 4 and 6, 1 and 3, 5 and 7.
  // The second byte goes in times 255 and then once more, because 256 does not fit the operand.
  __device__ uint4 deal(uint4 words, int half) const {
    uint4 dealt;
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {0,0,0,0};"
        "mma.sync.aligned.m16n8k16.row.col.s32.u8.u8.s32 {%0,%1,%2,%3}, {%6,%7}, {%8}, {%0,%1,%2,%3};"
        : "=&r"(dealt.x), "=&r"(dealt.y), "=&r"(dealt.z), "=&r"(dealt.w)
        : "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(columns[half]), "r"(columns[half] * 255));
    return dealt;
  }
};

// Decodes and scales four e2m1 codes at once, by using them as the selector of a prmt.
//
// In bf16, value / 16 - 1 always has the high byte 0xbf, so only the low one is looked up. One fma with 16 times the
// scale as both its factor and its addend then gives value * scale. It rounds only once, so that is exact.
struct E2m1Table {
  // How far each magnitude moves the low byte of -1, which is 0x80. The steps of bf16 are twice as fine towards zero.
  const uint2 positive{in_register(0x18100800), 0x60403020}, negative_reversed{in_register(0x10182030), 0x0004080c};

  static __device__ uint2 prepare_scales(unsigned e4m3x4) {
    constexpr unsigned short kSixteen = 0x4180;
    const uint2 scales = e4m3x4_to_bf16x4(e4m3x4);
    return {multiply_bf16x2(scales.x, kSixteen), multiply_bf16x2(scales.y, kSixteen)};
  }

  // Each of the two low bytes of `codes` has its own half of `scales`. From these tables, a code with its sign set
  // picks 0. Inverted, the negative codes pick their entries and the positive ones 0.
  __device__ uint2 decode(unsigned codes, unsigned scales) const {
    const unsigned low_bytes = 0x80808080 - pick_bytes(positive.x, positive.y, codes) +
                               pick_bytes(negative_reversed.x, negative_reversed.y, codes ^ 0xffff);
    const uint2 less_one = interleave_bytes(low_bytes, 0xbfbfbfbf);
    const unsigned first = in_both_halves(halves_of(scales).x), second = in_both_halves(halves_of(scales).y);
    return {fma_bf16x2(less_one.x, first, first), fma_bf16x2(less_one.y, second, second)};
  }
};
