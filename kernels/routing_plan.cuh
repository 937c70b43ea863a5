// Groups (token, slot) pairs by expert into items, so that one pass over an expert's weights serves a whole item.
//
// Atomics hand out the places, so items differ from run to run. No output does: a row's bits do not depend on its item.
#pragma once
#include "arithmetic.cuh"

template <int kSize>
struct Item {
  int expert;
  int count;         // 1 to kSize
  int pairs[kSize];  // token * slots + slot

  // A tile is always full: places past the count repeat the last pair, and their sums are dropped.
  __device__ int padded_pair(int place) const { return pairs[min(place, count - 1)]; }
};

// The places that an expert has yet to fill, counted over all items laid end to end.
struct Span {
  int next, end;
};

// Each pass needs the one before it finished.
enum Pass { kClear, kCount, kClaim, kPlace };

template <int kSize>
struct Plan {
  static_assert(sizeof(Item<kSize>) == (2 + kSize) * sizeof(int), "the launcher sees an item as a row of i32");

  Span* spans;
  Item<kSize>* items;
  int* item_count;

  __device__ void claim_items(int expert) const {
    const int pairs = spans[expert].end;
    const int first = atomicAdd(item_count, cdiv(pairs, kSize)) * kSize;
    spans[expert] = {first, first + pairs};
  }

  __device__ void place_pair(int pair, int expert) const {
    const int place = atomicAdd(&spans[expert].next, 1);
    Item<kSize>& item = items[place / kSize];
    item.pairs[place % kSize] = pair;
    if (place % kSize == 0) {
      item.expert = expert;
      item.count = min(kSize, spans[expert].end - place);
    }
  }

  // A thread stands for one expert, and for one pair. A pair whose id is negative joins no item.
  __device__ void run(int pass, int thread, int experts, int id) const {
    if (pass == kClear && thread == 0) *item_count = 0;
    if (pass == kClear && thread < experts) spans[thread].end = 0;
    if (pass == kCount && id >= 0) atomicAdd(&spans[id].end, 1);
    if (pass == kClaim && thread < experts) claim_items(thread);
    if (pass == kPlace && id >= 0) place_pair(thread, id);
  }
};

__device__ inline int id_of(const int* ids, int pair, int pairs) { return pair < pairs ? ids[pair] : -1; }

// A large batch takes a launch for each pass.
template <int kSize>
__global__ void plan_pass(const int* ids, Span* spans, Item<kSize>* items, int* item_count, int pairs, int experts,
                          int pass) {
  const int thread = thread_in_grid();
  Plan<kSize>{spans, items, item_count}.run(pass, thread, experts, id_of(ids, thread, pairs));
}

// A small one takes one block, which spends its time waiting for memory. So it reads global memory only once, and keeps
// its counts in shared memory, which answers ten times as soon.
template <int kSize>
__global__ void plan_in_block(const int* ids, Item<kSize>* items, int* item_count, int pairs, int experts) {
  extern __shared__ Span spans[];
  __shared__ int claimed;
  const int id = id_of(ids, threadIdx.x, pairs);
#pragma unroll
  for (int pass = kClear; pass <= kPlace; ++pass) {
    if (pass != kClear) __syncthreads();
    Plan<kSize>{spans, items, &claimed}.run(pass, threadIdx.x, experts, id);
  }
  if (threadIdx.x == 0) *item_count = claimed;
}
