// Every kernel here reads random words from `in` and writes words to `out`; both hold 65,536.
#pragma once
#define KERNEL(name, threads) \
  extern "C" __global__ void __launch_bounds__(threads) name(const unsigned* in, unsigned* out)

__device__ __forceinline__ int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

// A float in [-scale, scale).
__device__ __forceinline__ float uniform(unsigned word, float scale) { return __fmul_rn(int(word), scale / 2147483648.f); }

// Appends to this thread's column of `out`.
struct Results {
  unsigned* next;
  __device__ Results(unsigned* out) : next(out + thread_number()) {}
  __device__ void add(unsigned word) {
    *next = word;
    next += gridDim.x * blockDim.x;
  }
  __device__ void add(int value) { add(unsigned(value)); }
  __device__ void add(bool value) { add(unsigned(value)); }
  __device__ void add(float value) { add(__float_as_uint(value)); }
  __device__ void add(unsigned long long value) { add(unsigned(value)), add(unsigned(value >> 32)); }
  __device__ void add(long long value) { add((unsigned long long)value); }
  __device__ void add(double value) { add(__double_as_longlong(value)); }
};
