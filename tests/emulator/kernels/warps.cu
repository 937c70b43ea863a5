// Shuffles, votes, barriers and atomics, with whole and partial warps.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common.cuh"

KERNEL(shuffles, 64) {
  Results results(out);
  const unsigned word = in[thread_number()], other = in[4096 + thread_number()];
  for (int width = 1; width <= 32; width *= 2) {
    results.add(__shfl_sync(~0u, word, other % 70, width));
    results.add(__shfl_up_sync(~0u, word, other % 40, width));
    results.add(__shfl_down_sync(~0u, word, other % 40, width));
    results.add(__shfl_xor_sync(~0u, word, other % 40, width));
  }
  unsigned value, valid;
  asm("{ .reg .pred p; shfl.sync.down.b32 %0|p, %2, 5, 0x101f, -1; selp.u32 %1, 1, 0, p; }"
      : "=r"(value), "=r"(valid)
      : "r"(word));
  results.add(value), results.add(valid), results.add(__shfl_xor_sync(~0u, double(word), 9));
}

KERNEL(votes, 72) {
  Results results(out);
  const unsigned word = in[thread_number()], lanes = threadIdx.x < 64 ? ~0u : 0xff;
  const unsigned mask = __match_any_sync(lanes, word % 3);
  int same;
  results.add(mask), results.add(__match_any_sync(lanes, (unsigned long long)(word & 3) << 40));
  results.add(__match_all_sync(mask, word % 3, &same)), results.add(same);
  results.add(__match_all_sync(lanes, word % 3, &same)), results.add(same);
  results.add(__ballot_sync(mask, word & 8)), results.add(__all_sync(mask, word % 16));
  results.add(__any_sync(mask, word % 16 == 0)), results.add(__uni_sync(mask, word % 16));
  results.add(__reduce_add_sync(mask, word)), results.add(__reduce_xor_sync(mask, word));
  results.add(__reduce_min_sync(mask, word)), results.add(__reduce_min_sync(mask, int(word)));
  results.add(__reduce_max_sync(mask, word)), results.add(__reduce_max_sync(mask, int(word)));
  results.add(__reduce_and_sync(mask, word | in[0])), results.add(__reduce_or_sync(mask, word & in[0]));
}

KERNEL(divergence, 64) {
  Results results(out);
  unsigned word = in[thread_number()];
  const unsigned odd = __ballot_sync(~0u, word & 1);
  if (word & 1) {
    for (int i = 0; i < 3; ++i) word += __shfl_sync(odd, word, __ffs(odd) - 1);
    results.add(__activemask());
  } else {
    word ^= __shfl_sync(~odd, word, 31 - __clz(~odd));
    results.add(__activemask());
  }
  // The two branches meet in one shuffle.
  if (threadIdx.x & 2) results.add(__shfl_xor_sync(~0u, in[word % 64], 2));
  else results.add(__shfl_xor_sync(~0u, word, 2) + 1);
  if (threadIdx.x % 32 >= 20) return;
  results.add(__ballot_sync(~0u, word & 4));
  __syncthreads();
  results.add(__shfl_sync(~0u, word, 19));
}

KERNEL(barriers, 128) {
  __shared__ unsigned mailbox[64];
  Results results(out);
  const unsigned word = in[thread_number()];
  results.add(__syncthreads_count(word & 1)), results.add(__syncthreads_and(word % 200));
  results.add(__syncthreads_or(word % 200 == 0));
  for (int round = 0; round < 3; ++round) {  // two warps produce, and two consume
    if (threadIdx.x < 64) {
      if (round) asm volatile("bar.sync 2, 128;" ::: "memory");
      mailbox[threadIdx.x] = word + round;
      asm volatile("bar.arrive 1, 128;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 128;" ::: "memory");
      results.add(mailbox[127 - threadIdx.x]);
      if (round < 2) asm volatile("bar.arrive 2, 128;" ::: "memory");
    }
  }
  __syncthreads();
  if (threadIdx.x >= 64) return;
  mailbox[threadIdx.x] = word;
  __syncthreads();
  results.add(mailbox[63 - threadIdx.x]);
}

KERNEL(lockstep, 64) {
  __shared__ unsigned sums[64];
  sums[threadIdx.x] = in[thread_number()];
  __syncthreads();
  if (threadIdx.x < 32) {
    volatile unsigned* partial = sums;
    for (int step = 32; step; step /= 2) partial[threadIdx.x] = partial[threadIdx.x] + partial[threadIdx.x + step];
    if (threadIdx.x == 0) out[blockIdx.x] = partial[0];
  }
}

// Updates whose final result is the same in any order.
__device__ void update(unsigned* cells, unsigned word) {
  atomicAdd(cells, word), atomicSub(cells + 1, word), atomicXor(cells + 2, word), atomicOr(cells + 3, word & word >> 9 & 0xf0f0f0f);
  atomicMax(cells + 4, word), atomicMin((int*)cells + 5, int(word)), atomicInc(cells + 6, 17), atomicDec(cells + 7, 23);
  atomicAdd((unsigned long long*)(cells + 8), word * 5ull), atomicMin((long long*)(cells + 10), -3ll * word);
  atomicAdd((float*)cells + 12, float(word % 64)), atomicAdd((double*)(cells + 14), double(word));
  atomicAdd((__half*)(cells + 16) + (word & 1), __half(int(word % 3)));
  atomicAdd((__half2*)(cells + 17), __half2(int(word % 2), -int(word % 3)));
  atomicAdd((__nv_bfloat162*)(cells + 18), __nv_bfloat162(int(word % 8 == 0), -int(word % 9 == 0)));
  for (unsigned seen = 0, old; (old = atomicCAS(cells + 19, seen, seen + word)) != seen;) seen = old;
}

KERNEL(atomics, 96) {
  __shared__ __align__(8) unsigned cells[20];
  if (threadIdx.x < 20) cells[threadIdx.x] = 0;
  __syncthreads();
  update(out, in[thread_number()]), update(cells, in[thread_number()]);
  __syncthreads();
  if (threadIdx.x < 20) out[32 * (1 + blockIdx.x) + threadIdx.x] = cells[threadIdx.x];
}

// Each block waits for the one before it, as in stream-K.
KERNEL(chain, 64) {
  volatile unsigned* flags = out;
  if (threadIdx.x == 0 && blockIdx.x > 0)
    while (flags[blockIdx.x - 1] == 0) {}
  __syncthreads();
  __threadfence();
  volatile unsigned* sums = out + 64;
  sums[threadIdx.x] = sums[threadIdx.x] * 3 + in[thread_number()];
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) flags[blockIdx.x] = 1;
}

KERNEL(locks, 96) {
  __shared__ unsigned lock, total;
  if (threadIdx.x == 0) lock = total = 0;
  __syncthreads();
  while (atomicCAS(&lock, 0, 1)) {}
  __threadfence_block();
  total += in[thread_number()];
  __threadfence_block();
  atomicExch(&lock, 0);
  __syncthreads();
  out[thread_number()] = total;
}
