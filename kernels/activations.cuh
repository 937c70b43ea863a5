// Activations in fp32. A product that feeds a sum is an intrinsic, so that no compiler may choose whether to fuse them.
#pragma once
#include "arithmetic.cuh"

// value * sigmoid(argument). Where expf overflows, the quotient is the right limit, 0.
__device__ inline float times_sigmoid(float value, float argument) { return value / __fadd_rn(1.f, expf(-argument)); }

__device__ inline float relu2(float value) {
  const float positive = at_least(value, 0.f);
  return positive * positive;
}

__device__ inline float swiglu(float gate, float up) { return times_sigmoid(gate, gate) * up; }

// GELU's tanh form, by (1 + tanh u) / 2 = sigmoid(2u).
__device__ inline float geglu(float gate, float up) {
  constexpr float kTwiceRootOfTwoOverPi = 1.5957691216f;
  return times_sigmoid(gate, kTwiceRootOfTwoOverPi * gate * fmaf(0.044715f * gate, gate, 1.f)) * up;
}

// The form that gpt-oss uses.
__device__ inline float clamped_swiglu(float gate, float up) {
  constexpr float kLimit = 7.f;
  const float capped = at_most(gate, kLimit);
  return times_sigmoid(capped, __fmul_rn(1.702f, capped)) * __fadd_rn(at_least(at_most(up, kLimit), -kLimit), 1.f);
}
