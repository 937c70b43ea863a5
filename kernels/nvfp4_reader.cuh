// The decode form's reader for NVFP4. It gives the fragments that Nvfp4::decode would, in far fewer instructions.
//
// A chunk of 16 rows is only 576 bytes, so at the pace of memory an H100's scheduler has under 200 cycles for it. L1 is
// as short of time: a load passes through it once for each row that it touches, however little it takes from the row.
// So a lane loads 16 bytes of codes at a time, and converts only its own quarter of a round's scales.
#pragma once
#include "e2m1_lookup.cuh"
#include "weight_reader.cuh"

__device__ inline void prefetch_to_l2(const void* from) { asm volatile("prefetch.global.L2 [%0];" : : "l"(from)); }

// With the hint, a miss brings the whole 128-byte line into L2, where the next rounds find it.
__device__ inline unsigned load_with_line(const unsigned* from) {
  unsigned word;
  asm volatile("ld.global.nc.L2::128B.u32 %0, [%1];" : "=r"(word) : "l"(from));
  return word;
}

struct Nvfp4;

template <class Matmul>
struct WeightReader<Nvfp4, Matmul> {
  static_assert(kRoundChunks == kQuadSize, "a lane loads the scales of one chunk of a round");

  // The pointers are at the round that is being loaded. A quad's load of codes covers two chunks, so a round takes two.
  struct Row {
    const uint4* codes;
    const unsigned* scales;
    uint4 loaded_codes[2], dealt[2];
    unsigned loaded_scales;
    uint2 own_scales;
  };

  Row rows[2] = {};  // upper and lower
  int chunks_left;
  const ByteDealer dealer;
  const E2m1Table table;

  __device__ WeightReader(const Matmul& matmul, int expert, int line) : chunks_left(matmul.shape.chunks) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const size_t first = (size_t(expert) * matmul.shape.height + matmul.row(line, half)) * matmul.shape.chunks;
      Row& row = rows[half];
      row.codes = reinterpret_cast<const uint4*>(matmul.weights.codes + first * kQuadSize) + lane_in_quad();
      row.scales = matmul.weights.scales + first + lane_in_quad();
      load_codes(row, 0);
      load_codes(row, 2);
      load_scales(row);
    }
  }

  // Past the row's end a lane keeps what it had, which goes into no fragment.
  __device__ void load_codes(Row& row, int i) const {
    if (i + lane_in_quad() / 2 < chunks_left) row.loaded_codes[i / 2] = __ldg(row.codes + 2 * i);
  }

  __device__ void load_scales(Row& row) const {
    if (lane_in_quad() < chunks_left) row.loaded_scales = load_with_line(row.scales);
  }

  // DRAM is slow to give a row 64 bytes at a time, so a quad asks for two whole rounds, ahead of their loads.
  __device__ void prefetch_codes(const Row& row) const {
    const int ahead = kRoundChunks + 2 * lane_in_quad();
    if (ahead < chunks_left) prefetch_to_l2(row.codes - lane_in_quad() + 2 * ahead);
  }

  // A register is loaded again, for the next round, as soon as it has been read.
  __device__ Fragment take(Row& row, int chunk, int i) const {
    if (i == 0) {
      row.codes += 2 * kRoundChunks;
      row.scales += kRoundChunks;
      if (chunk % (2 * kRoundChunks) == 0) prefetch_codes(row);
      row.own_scales = E2m1Table::prepare_scales(row.loaded_scales);
      load_scales(row);
    }
    if (i % 2 == 0) {
      row.dealt[0] = dealer.deal(row.loaded_codes[i / 2], 0);
      row.dealt[1] = dealer.deal(row.loaded_codes[i / 2], 1);
      load_codes(row, i);
    }
    const uint4 codes = row.dealt[i % 2];
    const unsigned front = __shfl_sync(kWholeWarp, row.own_scales.x, i, kQuadSize);
    const unsigned back = __shfl_sync(kWholeWarp, row.own_scales.y, i, kQuadSize);
    const uint2 a = table.decode(codes.x, front), b = table.decode(codes.z, front);
    const uint2 c = table.decode(codes.y, back), d = table.decode(codes.w, back);
    return {a.x, b.x, a.y, b.y, c.x, d.x, c.y, d.y};
  }

  __device__ typename Matmul::Panel take(int chunk, int i) {
    if (i == 0) chunks_left -= kRoundChunks;
    return {take(rows[0], chunk, i), take(rows[1], chunk, i)};
  }
};
