// The checker's own work on the GPU. One small compile replaces many of CuPy's, each slow on a cold cache.
typedef unsigned long long u64;

#define FOR_EACH(i, count) \
  for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < (count); i += gridDim.x * (u64)blockDim.x)

// SplitMix64's finaliser: a bijection, so a changed word always changes its term of a checksum.
__device__ u64 mix(u64 z) {
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ z >> 27) * 0x94d049bb133111ebull;
  return z ^ z >> 31;
}

// Each row of `out` is a row of `pool`, rotated by a multiple of `turn` words. A warp copies a row.
template <class Word>
__global__ void spread(Word* out, const Word* pool, u64 rows, u64 pool_rows, u64 width, u64 turn, u64 seed) {
  FOR_EACH(i, rows * 32) {
    const u64 row = i / 32, pick = mix(row + seed);
    const Word* from = pool + (unsigned)pick % (unsigned)pool_rows * width;
    const u64 shift = (unsigned)(pick >> 32) % (unsigned)(width / turn) * turn;
    for (u64 j = i % 32; j < width; j += 32) out[row * width + j] = from[j + shift - (j + shift < width ? 0 : width)];
  }
}

template <class Word>
__global__ void checksum(u64* result, const Word* data, u64 count) {
  u64 sum = 0;
  FOR_EACH(i, count) sum += mix(data[i] + (i + 1) * 0x9e3779b97f4a7c15ull);
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) atomicAdd(result, sum);
}

template <class Word>
__global__ void differ(u64* result, const Word* a, const Word* b, u64 count) {
  FOR_EACH(i, count) if (a[i] != b[i]) *result = 1;
}

__global__ void find_other_bytes(u64* result, const unsigned char* data, u64 count, u64 byte) {
  FOR_EACH(i, count) if (data[i] != byte) *result = 1;
}

// Takes issue slots and memory traffic on some multiprocessors, so that blocks finish in another order.
__global__ void compete(u64* memory, u64 count, u64 cycles, const volatile u64* ended, u64 number) {
  u64 state = blockIdx.x * blockDim.x + threadIdx.x;
  for (const long long start = clock64(); clock64() - start < cycles && *ended < number;) {
    for (int i = 0; i < 16; ++i) {
      state = mix(state + 1);
      atomicAdd(memory + state % count, 1);
    }
  }
}

__global__ void end_competing(u64* ended, u64 number) { *ended = number; }

// Shared memory keeps what the last block left in it, which is usually a harmless zero.
// It also tells the host that the launches before it have ended.
__global__ void scribble(u64 word, u64 count, volatile u64* progress, u64 number) {
  extern __shared__ u64 shared[];
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    *progress = number;
    __threadfence_system();
  }
  for (u64 i = threadIdx.x; i < count; i += blockDim.x) ((volatile u64*)shared)[i] = word;
}

// Each warp reads what the other writes, with no barrier. racecheck's report of it shows that racecheck is watching.
__global__ void kernelgate_planted_race(u64* out) {
  __shared__ volatile unsigned words[64];
  words[threadIdx.x] = threadIdx.x;
  out[threadIdx.x] = words[threadIdx.x ^ 32];
}
