// GGUF's block formats, and the dot product of a row of each with Q8_1 activations.
//
// A group is 32 values, one Q8_1 block. Within a group the products are integers, summed exactly by dp4a, four at a
// time. A format's add_group() scales that sum and adds it to the running one.
#pragma once
#include <cuda_fp16.h>

#include "arithmetic.cuh"

constexpr int kGroup = 32;
constexpr int kGroupWords = kGroup / 4;
constexpr unsigned kLowNibbles = 0x0f0f0f0f;

struct Q8_1 {
  __half d, s;  // s is d times the sum of q
  int q[kGroupWords];
};
static_assert(sizeof(Q8_1) == 36);

// Word `index` of an array. Blocks of 17 or 18 bytes leave it unaligned, and a GPU faults on an unaligned load.
template <class Piece>
__device__ unsigned word_at(const Piece* pieces, int index) {
  constexpr int kPieces = sizeof(unsigned) / sizeof(Piece);
  unsigned word = 0;
#pragma unroll
  for (int i = 0; i < kPieces; ++i) word |= unsigned(pieces[index * kPieces + i]) << 8 * sizeof(Piece) * i;
  return word;
}

// Offsets are taken off after the sum: sum((q - c) x) = sum(q x) - c sum(x). Q8_1's own `s` would save the second
// dp4a, but it is rounded to fp16.
struct OffsetDot {
  int products = 0, inputs = 0;

  __device__ void add(int codes, int x) {
    products = __dp4a(codes, x, products);
    inputs = __dp4a(0x01010101, x, inputs);
  }

  __device__ int less(int offset) const { return products - offset * inputs; }
};

// Two fp16 scales have 22 significant bits between them, so their product is exact.
__device__ inline float add_scaled(float sum, __half weight_scale, const Q8_1& x, int dot) {
  return fmaf(__half2float(weight_scale) * __half2float(x.d), dot, sum);
}

struct Q8_0 {
  static constexpr int kGroups = 1;
  __half d;
  unsigned short q[16];

  __device__ float add_group(float sum, int, const Q8_1& x) const {
    int dot = 0;
#pragma unroll
    for (int i = 0; i < kGroupWords; ++i) dot = __dp4a(int(word_at(q, i)), x.q[i], dot);
    return add_scaled(sum, d, x, dot);
  }
};
static_assert(sizeof(Q8_0) == 34);

struct Q4_0 {
  static constexpr int kGroups = 1;
  __half d;
  unsigned short q[8];  // byte j holds values j and j + 16

  __device__ float add_group(float sum, int, const Q8_1& x) const {
    OffsetDot dot;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const unsigned codes = word_at(q, i);
      dot.add(codes & kLowNibbles, x.q[i]);
      dot.add(codes >> 4 & kLowNibbles, x.q[i + 4]);
    }
    return add_scaled(sum, d, x, dot.less(8));
  }
};
static_assert(sizeof(Q4_0) == 18);

struct Q4_K {
  static constexpr int kGroups = 8;
  __half d, dmin;
  // Six bits a group for each. Groups 4 to 7 keep their low bits in `rest`, and their top two above those of 0 to 3.
  unsigned char scales[4], mins[4], rest[4];
  unsigned q[4][kGroupWords];  // an even group in the low nibbles, the next in the high ones

  __device__ float add_group(float sum, int group, const Q8_1& x) const {
    OffsetDot dot;
#pragma unroll
    for (int i = 0; i < kGroupWords; ++i) dot.add(q[group / 2][i] >> group % 2 * 4 & kLowNibbles, x.q[i]);
    const int j = group % 4;
    const int scale = group < 4 ? scales[j] & 63 : (rest[j] & 15) | scales[j] >> 6 << 4;
    const int minimum = group < 4 ? mins[j] & 63 : rest[j] >> 4 | mins[j] >> 6 << 4;
    return add_scaled(add_scaled(sum, d, x, scale * dot.products), dmin, x, -minimum * dot.inputs);
  }
};
static_assert(sizeof(Q4_K) == 144);

struct Q6_K {
  static constexpr int kGroups = 8;
  // Each half of the block has four groups: two in the low nibbles of `low`, two in the high, and all four in `high`.
  unsigned short low[2][2][16], high[2][16];
  signed char scales[kGroups][2];  // one for each 16 values
  __half d;

  __device__ float add_group(float sum, int group, const Q8_1& x) const {
    const int half = group / 4, j = group % 4;
    OffsetDot dots[2];
#pragma unroll
    for (int i = 0; i < kGroupWords; ++i) {
      const unsigned low_bits = word_at(low[half][j % 2], i) >> j / 2 * 4 & kLowNibbles;
      const unsigned high_bits = word_at(high[half], i) >> 2 * j & 0x03030303;
      dots[i / 4].add(high_bits << 4 | low_bits, x.q[i]);
    }
    return add_scaled(sum, d, x, scales[group][0] * dots[0].less(32) + scales[group][1] * dots[1].less(32));
  }
};
static_assert(sizeof(Q6_K) == 210);

struct Mxfp4 {
  static constexpr int kGroups = 1;
  unsigned char e;
  unsigned char q[16];  // byte j holds values j and j + 16

  // The four low nibbles of `codes`, as bytes. Doubled, e2m1's values are integers: 0, 1, 2, 3, 4, 6, 8 and 12.
  static __device__ unsigned doubled(unsigned codes) {
    const unsigned magnitudes = codes & 0x7777;
    const unsigned positive = __byte_perm(0x03020100, 0x0c080604, magnitudes);
    const unsigned negative = __byte_perm(0xfdfeff00, 0xf4f8fafc, magnitudes);
    return __byte_perm(positive, negative, 0x3210 | (codes >> 1 & 0x4444));
  }

  __device__ float add_group(float sum, int, const Q8_1& x) const {
    int dot = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const unsigned codes = word_at(q, i), first = doubled(codes), second = doubled(codes >> 16);
      dot = __dp4a(int(even_bytes(first, second)), x.q[i], dot);
      dot = __dp4a(int(odd_bytes(first, second)), x.q[i + 4], dot);
    }
    // 2^(e - 128), halved to undo the doubling. The two least are subnormal.
    const float scale = __uint_as_float(e < 2 ? 0x00200000 << e : (e - 1) << 23);
    // This scale spans all of fp32's range, so it goes in last: a product with d alone could overflow.
    return fmaf(scale, __half2float(x.d) * dot, sum);
  }
};
static_assert(sizeof(Mxfp4) == 17);

// A block is one warp of 8 x 4 threads, and the 8 lanes along x share a weight row.
constexpr int kRowLanes = 8;
constexpr int kBlockRows = kWarpSize / kRowLanes;

// The dot product of `x` with one row of the [n, k] matrix `expert`, or 0 past its last row. The order of the sum
// depends on k alone. The whole warp must call it.
template <class Block>
__device__ float dot_with_row(const Block* w, size_t expert, int row, const Q8_1* x, int n, int groups) {
  float sum = 0.f;
  if (row < n) {
    const Block* blocks = w + (expert * n + row) * (groups / Block::kGroups);
#pragma unroll 1
    for (unsigned group = threadIdx.x; group < groups; group += kRowLanes)
      sum = blocks[group / Block::kGroups].add_group(sum, group % Block::kGroups, x[group]);
  }
  return reduce_lanes<kRowLanes>(sum, [](float a, float b) { return a + b; });
}
