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
};

enum Pass { kClear, kCount, kClaim, kPlace };

// Each pass needs the one before it finished. A small batch runs all four in one block, with barriers between them;
// a large one runs them as four launches over many blocks. A pair whose id is negative joins no item.
template <int kSize>
__global__ void plan_items(const int* ids, Span* spans, Item<kSize>* items, int* item_count, int pairs, int experts,
                           int first_pass, int last_pass) {
  const Plan<kSize> plan{spans, items, item_count};
  const int thread = thread_in_grid(), threads = gridDim.x * blockDim.x;
  for (int pass = first_pass; pass <= last_pass; ++pass) {
    if (pass == kClear) {
      if (thread == 0) *item_count = 0;
      for (int expert = thread; expert < experts; expert += threads) spans[expert].end = 0;
    } else if (pass == kClaim) {
      for (int expert = thread; expert < experts; expert += threads) plan.claim_items(expert);
    } else {
      for (int pair = thread; pair < pairs; pair += threads) {
        const int expert = ids[pair];
        if (expert < 0) continue;
        if (pass == kCount) atomicAdd(&spans[expert].end, 1);
        else plan.place_pair(pair, expert);
      }
    }
    __syncthreads();
  }
}
