// Multiplies and adds that NVRTC leaves to ptxas, which fuses some of them.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common.cuh"

struct Plain {
  float value;
#define OPERATOR(symbol, opcode)                                                   \
  __device__ Plain operator symbol(Plain other) const {                            \
    Plain result;                                                                  \
    asm(opcode " %0, %1, %2;" : "=f"(result.value) : "f"(value), "f"(other.value)); \
    return result;                                                                 \
  }
  OPERATOR(+, "add.f32")
  OPERATOR(-, "sub.f32")
  OPERATOR(*, "mul.f32")
  __device__ Plain operator-() const { return {-value}; }
};

template <class T>
__device__ void expressions(const T (&x)[16], Results& results) {
  const auto add = [&](T value) { results.add(*reinterpret_cast<unsigned*>(&value)); };
  add(x[0] * x[1] + x[2]), add(x[2] - x[1] * x[3]), add(x[0] * x[3] - x[1]);
  add(x[4] * x[5] + x[6] * x[7]), add(x[4] * x[6] - x[5] * x[7]);
  const T twice = x[8] * x[9], kept = x[10] * x[11];
  add(twice + x[0]), add(twice - x[12] * x[13]);
  add(kept), add(kept + x[14]);
  add(-(x[14] * x[15]) + x[0]);
}

#define EXPRESSIONS(name, T, make)                                                         \
  KERNEL(name, 64) {                                                                       \
    T x[16];                                                                               \
    for (int i = 0; i < 16; ++i) {                                                         \
      const unsigned word = in[256 * i + thread_number()];                                 \
      const float2 pair = {uniform(word, 4.f), uniform(word * word, 4.f)};                 \
      x[i] = make;                                                                         \
    }                                                                                      \
    Results results(out);                                                                  \
    expressions(x, results);                                                               \
  }
EXPRESSIONS(singles, Plain, Plain{pair.x})
EXPRESSIONS(halves, __half2, __float22half2_rn(pair))
EXPRESSIONS(brains, __nv_bfloat162, __float22bfloat162_rn(pair))

KERNEL(quotients, 64) {
  Results results(out);
  float x[6];
  for (int i = 0; i < 6; ++i) x[i] = uniform(in[256 * i + thread_number()], 4.f);
  results.add(__fdividef(x[0], x[1]) + x[2]), results.add(x[3] - __fdividef(x[4], x[5]));
  results.add(double(x[0]) * (x[1] * 1e-3) - x[2]);
}
