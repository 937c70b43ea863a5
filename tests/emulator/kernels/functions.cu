// CUDA's math library. It is recorded with and without --use_fast_math.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "common.cuh"

// Each block has its own range, and the last takes any bits.
__device__ float argument(const unsigned* in, int which) {
  const unsigned word = in[4096 * which + thread_number()];
  return blockIdx.x == 3 ? __uint_as_float(word) : uniform(word, blockIdx.x == 0 ? 1.f : blockIdx.x == 1 ? 12.f : 200.f);
}

KERNEL(activations, 256) {
  Results results(out);
  const float x = argument(in, 0), y = argument(in, 1);
  results.add(expf(x)), results.add(__expf(x)), results.add(tanhf(x)), results.add(erff(x)), results.add(x / y);
  results.add(__fdividef(x, y)), results.add(rsqrtf(x)), results.add(sqrtf(x)), results.add(logf(x));
  results.add(__logf(x)), results.add(log1pf(x)), results.add(expm1f(x)), results.add(exp2f(x)), results.add(1.f / x);
  results.add(x / 127.f), results.add(x / (1.f + expf(-x)));
}

KERNEL(rotations, 256) {
  Results results(out);
  const float x = argument(in, 0), y = argument(in, 1);
  results.add(sinf(x)), results.add(cosf(x)), results.add(__sinf(x)), results.add(__cosf(x)), results.add(powf(x, y));
  results.add(__powf(10000.f, x)), results.add(atan2f(x, y)), results.add(fmodf(x, y)), results.add(cbrtf(x));
  results.add(roundf(x)), results.add(ldexpf(x, int(y) % 200)), results.add(hypotf(x, y)), results.add(erfcf(x));
}

KERNEL(doubles, 256) {
  Results results(out);
  const double x = argument(in, 0), y = argument(in, 1);
  const auto add = [&](double value) { results.add(value == value ? value : -1.0); };
  add(exp(x)), add(log(x)), add(sqrt(x)), add(x / y), add(tanh(x)), add(pow(x, y)), add(sin(x)), add(round(x));
  add(erf(x)), add(rsqrt(x));
}

KERNEL(halves, 256) {
  Results results(out);
  const float2 xy = {argument(in, 0), argument(in, 1)};
  const auto add = [&](auto pair) { results.add(*reinterpret_cast<unsigned*>(&pair)); };
  const __half2 h = __float22half2_rn(xy), g = __lowhigh2highlow(h);
  const __nv_bfloat162 b = __float22bfloat162_rn(xy), c = __lowhigh2highlow(b);
  add(h2exp(h)), add(h2log(h)), add(h2sqrt(h)), add(h2rsqrt(h)), add(h / g), add(h2sin(h)), add(__hmax2(h, g));
  add(h2exp(b)), add(h2log(b)), add(h2sqrt(b)), add(h2rcp(b)), add(b / c), add(h2floor(b)), add(__hgt2(b, c));
  add(__half2(__nv_fp8x2_e4m3(xy))), add(__half2(__nv_fp8x2_e5m2(b)));
}
