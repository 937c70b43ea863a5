// CUB's block and warp primitives, and cooperative groups.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#include "common.cuh"
namespace cg = cooperative_groups;

struct Less {
  __device__ bool operator()(unsigned a, unsigned b) const { return a < b; }
};

template <int kThreads, cub::BlockReduceAlgorithm kAlgorithm>
__device__ void reduce(Results& results, unsigned word) {
  using Sum = cub::BlockReduce<float, kThreads, kAlgorithm>;
  using Best = cub::BlockReduce<cub::KeyValuePair<int, double>, kThreads, kAlgorithm>;
  __shared__ typename Sum::TempStorage sums;
  __shared__ typename Best::TempStorage bests;
  const float whole = Sum(sums).Sum(uniform(word, 9.f));
  __syncthreads();
  const float part = Sum(sums).Sum(uniform(word, 9.f), 45);
  const int best = Best(bests).Reduce({int(threadIdx.x), double(word)}, cub::ArgMax()).key;
  if (threadIdx.x == 0) results.add(whole), results.add(part), results.add(best);
}

KERNEL(cub_reduce, 128) {
  Results results(out);
  reduce<128, cub::BLOCK_REDUCE_WARP_REDUCTIONS>(results, in[thread_number()]);
  reduce<128, cub::BLOCK_REDUCE_RAKING>(results, in[thread_number()]);
  reduce<128, cub::BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY>(results, in[thread_number()]);
}

KERNEL(cub_reduce_ragged, 100) {
  Results results(out);
  reduce<100, cub::BLOCK_REDUCE_WARP_REDUCTIONS>(results, in[thread_number()]);
  reduce<100, cub::BLOCK_REDUCE_RAKING>(results, in[thread_number()]);
}

template <int kThreads, cub::BlockScanAlgorithm kAlgorithm>
__device__ void scan(Results& results, unsigned word) {
  using Scan = cub::BlockScan<unsigned, kThreads, kAlgorithm>;
  __shared__ typename Scan::TempStorage storage;
  unsigned items[2] = {word, word >> 5}, total;
  Scan(storage).ExclusiveSum(items, items, total);
  results.add(items[1]), results.add(total);
}

KERNEL(cub_scan, 128) {
  Results results(out);
  scan<128, cub::BLOCK_SCAN_RAKING>(results, in[thread_number()]);
  scan<128, cub::BLOCK_SCAN_RAKING_MEMOIZE>(results, in[thread_number()]);
  scan<128, cub::BLOCK_SCAN_WARP_SCANS>(results, in[thread_number()]);
}

KERNEL(cub_scan_ragged, 100) {
  Results results(out);
  scan<100, cub::BLOCK_SCAN_RAKING>(results, in[thread_number()]);
  scan<100, cub::BLOCK_SCAN_WARP_SCANS>(results, in[thread_number()]);
}

KERNEL(cub_sort, 64) {
  using Load = cub::BlockLoad<unsigned, 64, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Radix = cub::BlockRadixSort<unsigned, 64, 4, int>;
  using Store = cub::BlockStore<int, 64, 4, cub::BLOCK_STORE_TRANSPOSE>;
  __shared__ union {
    Load::TempStorage load;
    Radix::TempStorage radix;
    Store::TempStorage store;
  } storage;
  unsigned keys[4];
  int places[4];
  for (int i = 0; i < 4; ++i) places[i] = 4 * threadIdx.x + i;
  Load(storage.load).Load(in + 256 * blockIdx.x, keys, 250, 0);
  __syncthreads();
  Radix(storage.radix).SortDescending(keys, places);
  __syncthreads();
  Store(storage.store).Store((int*)out + 256 * blockIdx.x, places);
}

KERNEL(cub_merge_sort, 64) {
  using Merge = cub::BlockMergeSort<unsigned, 64, 2>;
  __shared__ Merge::TempStorage storage;
  unsigned keys[2] = {in[thread_number()], in[4096 + thread_number()]};
  Merge(storage).Sort(keys, Less());
  Results results(out);
  results.add(keys[0]), results.add(keys[1]);
}

KERNEL(cub_histogram, 64) {
  using Sorting = cub::BlockHistogram<unsigned char, 64, 2, 64, cub::BLOCK_HISTO_SORT>;
  using Atomic = cub::BlockHistogram<unsigned char, 64, 2, 64, cub::BLOCK_HISTO_ATOMIC>;
  __shared__ Sorting::TempStorage sorting;
  __shared__ Atomic::TempStorage atomic;
  __shared__ unsigned counts[2][64];
  unsigned char samples[2] = {(unsigned char)(in[thread_number()] % 64), (unsigned char)(in[thread_number()] >> 28)};
  Atomic(atomic).Histogram(samples, counts[0]);
  Sorting(sorting).Histogram(samples, counts[1]);
  __syncthreads();
  Results results(out);
  results.add(counts[0][threadIdx.x]), results.add(counts[1][threadIdx.x]);
}

KERNEL(cub_warps, 64) {
  __shared__ cub::WarpReduce<float, 8>::TempStorage eights[8];
  __shared__ cub::WarpReduce<unsigned, 7>::TempStorage sevens[2];
  __shared__ cub::WarpScan<double>::TempStorage scans[2];
  __shared__ cub::WarpScan<unsigned, 12>::TempStorage twelves[2];
  Results results(out);
  const unsigned word = in[thread_number()], warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const float sum = cub::WarpReduce<float, 8>(eights[threadIdx.x / 8]).Sum(uniform(word, 2.f));
  results.add(lane % 8 ? 0.f : sum);
  double running;
  cub::WarpScan<double>(scans[warp]).InclusiveSum(word * 1e-3, running);
  results.add(running);
  unsigned value = 0;
  if (lane < 7) value = cub::WarpReduce<unsigned, 7>(sevens[warp]).Sum(word);
  results.add(lane ? 0 : value);
  if (lane < 12) cub::WarpScan<unsigned, 12>(twelves[warp]).ExclusiveSum(word, value), results.add(value);
}

KERNEL(groups, 128) {
  __shared__ __align__(16) unsigned staged[256];
  Results results(out);
  const unsigned word = in[thread_number()];
  const auto block = cg::this_thread_block();
  const auto warp = cg::tiled_partition<32>(block);
  const auto eight = cg::tiled_partition<8>(block);
  results.add(cg::reduce(warp, uniform(word, 3.f), cg::plus<float>()));
  results.add(cg::reduce(eight, word, cg::greater<unsigned>()));
  results.add(cg::inclusive_scan(eight, word)), results.add(eight.shfl_up(word, 3)), results.add(eight.ballot(word & 1));
  const auto labelled = cg::labeled_partition(warp, word % 3);
  results.add(unsigned(labelled.thread_rank())), results.add(cg::reduce(labelled, word * 3ull, cg::plus<unsigned long long>()));
  results.add(cg::exclusive_scan(cg::binary_partition(warp, word & 4), word));
  cg::memcpy_async(block, staged, in + 256 * blockIdx.x, sizeof(staged));
  cg::wait(block);
  results.add(staged[255 - threadIdx.x]);
  if (word & 16) {
    const auto active = cg::coalesced_threads();
    results.add(active.shfl(word, active.size() - 1));
  }
}

KERNEL(groups_of_warps, 128) {
  Results results(out);
  const auto pair = cg::tiled_partition<64>(cg::this_thread_block());
  results.add(cg::reduce(pair, in[thread_number()], cg::plus<unsigned>()));
  results.add(pair.shfl(in[thread_number()], 40));
}
