// The steps of a mixture-of-experts layer around its two matmuls, each alone and fused.
//
// A fusion keeps every rounding and every order of the steps that it replaces, so it gives their bytes.
#include "nvfp4_experts.cu"

// 16 bytes, the widest access a thread has.
template <class T>
struct alignas(16) Vector {
  static constexpr int kSize = 16 / sizeof(T);
  T values[kSize];
};

// In these kernels a thread writes one vector of the output. `width` counts the vectors in a row, `total` all of them.

// A row of `h` is the gate, then the up projection.
template <class T>
__global__ void apply_swiglu(const Vector<T>* h, Vector<T>* y, int width, size_t total) {
  const size_t index = thread_in_grid();
  if (index >= total) return;
  const Vector<T>* from = h + index / width * 2 * width + index % width;
  const Vector<T> gate = from[0], up = from[width];
  Vector<T> out;
#pragma unroll
  for (int i = 0; i < Vector<T>::kSize; ++i) out.values[i] = T(swiglu(float(gate.values[i]), float(up.values[i])));
  y[index] = out;
}

// __fmul_rn and __fadd_rn are never merged. With `*` and `+`, the fused kernel would get an fma, which rounds once.
__device__ inline float4 scaled(float4 v, float weight) {
  return {__fmul_rn(v.x, weight), __fmul_rn(v.y, weight), __fmul_rn(v.z, weight), __fmul_rn(v.w, weight)};
}

__device__ inline float4 added(float4 a, float4 b) {
  return {__fadd_rn(a.x, b.x), __fadd_rn(a.y, b.y), __fadd_rn(a.z, b.z), __fadd_rn(a.w, b.w)};
}

// `y` may be `h`.
__global__ void scale_slots(const float4* h, const float* weights, float4* y, int width, size_t total) {
  const size_t index = thread_in_grid();
  if (index < total) y[index] = scaled(h[index], weights[index / width]);
}

// One thread adds a token's slots, first to last. Atomics would add them in the order they happen to arrive.
template <bool kWeighted>
__global__ void sum_slots(const float4* h, const float* weights, float4* y, int slots, int width, size_t total) {
  const size_t index = thread_in_grid();
  if (index >= total) return;
  float4 sum{};
  for (int slot = 0; slot < slots; ++slot) {
    const size_t pair = index / width * slots + slot;
    const float4 term = h[pair * width + index % width];
    sum = added(sum, kWeighted ? scaled(term, weights[pair]) : term);
  }
  y[index] = sum;
}
