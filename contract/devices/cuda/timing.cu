// What runs just before a timed call.
typedef unsigned long long u64;

__device__ u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void hold_stream(u64 duration) {
  for (const u64 start = nanoseconds(); nanoseconds() - start < duration;) {}
}

// By reading: lines left dirty by a write would be written back during the timed call.
__global__ void evict_l2(uint4* zeros, u64 count) {
  unsigned seen = 0;
  for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < count; i += gridDim.x * (u64)blockDim.x) {
    const uint4 word = zeros[i];
    seen |= word.x | word.y | word.z | word.w;
  }
  if (seen) zeros->x = 0;  // never taken, but it keeps the loads
}
