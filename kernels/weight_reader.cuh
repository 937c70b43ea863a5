// Gives a warp of the decode form its weights, chunk after chunk, and keeps the next ones on their way from memory.
#pragma once
#include "routed_matmul.cuh"

// The decode form's loop is unrolled this far. A ring stays in registers only while every index into it is a constant.
constexpr int kRoundChunks = 4;

// For any Format, by its load and decode. nvfp4_reader.cuh has a faster one for its own.
template <class Format, class Matmul>
struct WeightReader {
  static constexpr int kChunksAhead = Format::kChunksAhead;  // more takes registers, and so leaves room for fewer warps
  static_assert(kRoundChunks % kChunksAhead == 0, "every round starts at the start of the ring");

  const Matmul& matmul;
  const int expert, line, chunks;
  typename Matmul::PackedLine ring[kChunksAhead];

  __device__ WeightReader(const Matmul& matmul, int expert, int line)
      : matmul(matmul), expert(expert), line(line), chunks(matmul.shape.chunks) {
#pragma unroll
    for (int i = 0; i < kChunksAhead; ++i)
      if (i < chunks) ring[i] = matmul.load(expert, line, i);
  }

  // The next chunk, which is number i of its round.
  __device__ typename Matmul::Panel take(int chunk, int i) {
    const typename Matmul::Panel panel(ring[i % kChunksAhead]);
    if (chunk + kChunksAhead < chunks) ring[i % kChunksAhead] = matmul.load(expert, line, chunk + kChunksAhead);
    return panel;
  }
};
