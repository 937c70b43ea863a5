// y[pair] = epilogue(x[pair's row] @ w[pair's expert].T): what the decode form and the prompt forms have in common.
//
// A matrix is cut into an upper and a lower half, and line i is row i of both. A quad works on one line, so with gate
// rows above up rows, a lane holds both operands of its activation.
//
// A Format gives:
//   Packed            what a lane loads for one chunk of one weight row
//   load, decode      memory to Packed, and Packed to Fragment; apart, so that loads can run ahead. load adds the
//                     chunk last, which lets the compiler work out a row's 64-bit address once
//   kChunksAhead      how far they do in the decode form, unless the Format has a WeightReader of its own
//   kScalesEachChunk  whether Packed has an fp32 `scale` for the chunk's sum
//   finish            the last scaling of a whole sum
#pragma once
#include "activations.cuh"
#include "routing_plan.cuh"
#include "tensor_core.cuh"

template <class T>
struct Linear {
  using Output = T;
  static constexpr bool kGated = false;
  static __device__ T apply(float sum) { return T(sum); }
};

// The activations round their operands first, as a matmul that stored bf16 would have. Fusing then changes no bit.
struct Relu2 {
  using Output = bf16;
  static constexpr bool kGated = false;
  static __device__ bf16 apply(float sum) { return bf16(relu2(round_to_bf16(sum))); }
};

struct SwiGlu {
  using Output = bf16;
  static constexpr bool kGated = true;
  static __device__ bf16 apply(float gate, float up) { return bf16(swiglu(round_to_bf16(gate), round_to_bf16(up))); }
};

struct MatrixShape {
  int height, chunks;
};

__device__ inline void add_scaled(Sums& sums, const Sums& unscaled, float upper_scale, float lower_scale) {
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    sums.upper[i] = fmaf(unscaled.upper[i], upper_scale, sums.upper[i]);
    sums.lower[i] = fmaf(unscaled.lower[i], lower_scale, sums.lower[i]);
  }
}

template <class Format, class Epilogue>
struct RoutedMatmul {
  Format weights;
  MatrixShape shape;
  const bf16* x;
  int pairs_per_row;  // slots where a token's pairs share a row of x, else 1
  typename Epilogue::Output* y;

  struct PackedLine {
    typename Format::Packed upper, lower;
  };

  // One chunk of 8 lines across a warp, decoded once for all the pairs of an item.
  struct Panel {
    PackedLine packed;
    Fragment upper, lower;

    __device__ Panel(const PackedLine& line)
        : packed(line), upper(Format::decode(line.upper)), lower(Format::decode(line.lower)) {}
    __device__ Panel(const Fragment& upper, const Fragment& lower) : upper(upper), lower(lower) {}

    __device__ void add_product(Sums& sums, const Fragment& x) const {
      if constexpr (Format::kScalesEachChunk) {
        Sums unscaled{};
        multiply_chunk(unscaled, upper, lower, x);
        add_scaled(sums, unscaled, packed.upper.scale, packed.lower.scale);
      } else {
        multiply_chunk(sums, upper, lower, x);
      }
    }
  };

  __device__ int lines() const { return cdiv(shape.height, 2); }

  __device__ const bf16* activations(int pair) const {
    return x + size_t(pair / pairs_per_row) * shape.chunks * kChunk;
  }

  // Every lane must take part in an mma, so rows past the matrix repeat its last one. store() drops their sums.
  __device__ int row(int line, int half) const { return min(line + half * lines(), shape.height - 1); }

  __device__ PackedLine load(int expert, int line, int chunk) const {
    return {weights.load(shape, expert, row(line, 0), chunk), weights.load(shape, expert, row(line, 1), chunk)};
  }

  __device__ void store(int expert, int pair, int line, float upper, float lower) const {
    if (line >= lines()) return;
    const int n = Epilogue::kGated ? lines() : shape.height;
    auto* out = y + size_t(pair) * n;
    upper = weights.finish(expert, upper);
    lower = weights.finish(expert, lower);
    if constexpr (Epilogue::kGated) {
      out[line] = Epilogue::apply(upper, lower);
    } else {
      out[line] = Epilogue::apply(upper);
      if (line + lines() < n) out[line + lines()] = Epilogue::apply(lower);
    }
  }

  // For an even `column`, and no gate. One store is enough, unless an odd height leaves every other row misaligned.
  __device__ void store_neighbours(int expert, int pair, int column, float2 sums) const {
    using Output = typename Epilogue::Output;
    struct alignas(2 * sizeof(Output)) Neighbours {
      Output left, right;
    };
    const Neighbours both{Epilogue::apply(weights.finish(expert, sums.x)),
                          Epilogue::apply(weights.finish(expert, sums.y))};
    Output* to = y + size_t(pair) * shape.height + column;
    if (Format::kRowsTogether % 2 == 0 || shape.height % 2 == 0) {
      *reinterpret_cast<Neighbours*>(to) = both;
    } else {
      to[0] = both.left;
      if (column + 1 < shape.height) to[1] = both.right;
    }
  }
};
