// Calls, local arrays, generic pointers, constants and branches.
#include "common.cuh"

struct Mixed {
  double wide;
  short narrow[5];
  char tiny;
};

__constant__ int kPrimes[8] = {2, 3, 5, 7, 11, 13, 17, -19};
__constant__ float kWeights[2][2] = {{0.5f, -1.25f}, {3e-40f, 7.f}};
__device__ unsigned short table[6] = {1, 22, 333, 4444, 55555};
__device__ const unsigned short* table_middle = table + 3;
__device__ const char* names[2] = {"up", "down"};

__device__ __noinline__ Mixed rotate(Mixed m, int by) {
  Mixed rotated = m;
  for (int i = 0; i < 5; ++i) rotated.narrow[i] = m.narrow[(i + by) % 5];
  rotated.wide = -m.wide;
  return rotated;
}

__device__ __noinline__ int sum_through(const int* values, int count) {
  int total = 0;
  for (int i = 0; i < count; ++i) total += values[i];
  return total;
}

__device__ __noinline__ int sum_twice(int* values, int count) {
  values[0] = sum_through(values, count);
  return sum_through(values, count);
}

__device__ __noinline__ unsigned from_neighbour(unsigned* shared, unsigned value) {
  __syncthreads();
  shared[threadIdx.x] = value;
  __syncthreads();
  return shared[(threadIdx.x + 37) % blockDim.x];
}

KERNEL(calls, 96) {
  __shared__ unsigned shared[96];
  Results results(out);
  const unsigned word = in[thread_number()];
  Mixed m{double(word), {short(word), short(word >> 3), short(word >> 7), short(word >> 11), -5}, char(word)};
  m = rotate(rotate(m, word % 5), word >> 30);
  results.add(m.wide), results.add(int(m.narrow[word % 3])), results.add(int((signed char)m.tiny));
  results.add(from_neighbour(shared, from_neighbour(shared, word) + 1));
}

KERNEL(pointers, 64) {
  __shared__ int shared[64][4];
  extern __shared__ int dynamic[];
  Results results(out);
  const unsigned word = in[thread_number()];
  int local[12];
  for (int i = 0; i < 12; ++i) local[(i + word % 12) % 12] = in[i + threadIdx.x] >> 8;
  for (int i = 0; i < 4; ++i) dynamic[4 * threadIdx.x + i] = -(shared[threadIdx.x][i] = word >> (8 + i));
  const int* choices[5] = {local, shared[threadIdx.x], dynamic + 4 * threadIdx.x, kPrimes, (const int*)in};
  const int* chosen = choices[word % 5];
  results.add(sum_through(chosen, 1 + (word >> 30)));
  results.add(__isLocal(chosen) + 2 * __isShared(chosen) + 4 * __isConstant(chosen));
  results.add(sum_twice(word & 64 ? local : shared[threadIdx.x], 3));
  results.add(kPrimes[word % 8]), results.add(kWeights[word & 1][word >> 31]);
  results.add(table[word % 6] + table_middle[-int(word % 3)] + names[word & 1][word >> 31]);
}

KERNEL(branches, 80) {
  Results results(out);
  unsigned word = in[thread_number()], steps = 0;
  for (unsigned n = word % 500 + 1; n != 1; n = n & 1 ? 3 * n + 1 : n / 2) ++steps;
  results.add(steps);
  for (int round = 0; round < 6; ++round) {
    switch (word >> 28) {
      case 0: word = word * 747796405 + 1; break;
      case 1: word = __brev(word) ^ in[round]; break;
      case 2: word += in[word % 99];
      case 3: word = word << 7 | word >> 25; break;
      case 4: word /= steps + 1; continue;
      case 5: word = __umulhi(word, in[7]); break;
      case 6: word = ~word - in[9]; break;
      case 7: word ^= in[11] << round; break;
      case 8: word = __popc(word) * in[13]; break;
      case 9: word = in[word % 1000]; break;
      default: word = word * word + round;
    }
    ++steps;
  }
  results.add(word), results.add(steps);
  const unsigned long long wide = (unsigned long long)word << 32 | in[thread_number() + 1];
  const unsigned __int128 wider = (unsigned __int128)wide * wide + ((unsigned __int128)steps << 70) - word;
  results.add((unsigned long long)(wider >> 50)), results.add((long long)wide % (int(steps) + 3));
}
