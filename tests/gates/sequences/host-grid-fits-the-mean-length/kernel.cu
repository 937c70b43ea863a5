// Causal prefill attention behind a host function, which reads the offsets back to size its grid.
#include <algorithm>
#include <vector>

#include "../warp_attention.cuh"

__global__ void prefill(const __nv_bfloat16* q, const __nv_bfloat16* k, const __nv_bfloat16* v, __nv_bfloat16* o,
                        const int* q_starts, const int* kv_lens, const int* table, int table_width, int kv_heads) {
  const size_t row = blockIdx.x;
  const int token = q_starts[row] + blockIdx.z, later = q_starts[row + 1] - 1 - token;
  if (later < 0) return;
  const Cache cache{k, v, table + row * table_width, kv_heads, int(blockIdx.y / (gridDim.y / kv_heads))};
  const size_t at = (size_t(token) * gridDim.y + blockIdx.y) * kDim;
  State state;
  attend(state, q + at, cache, 0, kv_lens[row] - later);
  o[at + threadIdx.x] = __float2bfloat16(state.value / state.sum);
}

cudaError_t run_prefill(const __nv_bfloat16* q, const __nv_bfloat16* k, const __nv_bfloat16* v, __nv_bfloat16* o,
                        const int* q_starts, const int* kv_lens, const int* table, int table_width, int rows,
                        int tokens, int heads, int kv_heads, cudaStream_t stream) {
  std::vector<int> starts(rows + 1);
  cudaMemcpyAsync(starts.data(), q_starts, starts.size() * sizeof(int), cudaMemcpyDeviceToHost, stream);
  cudaStreamSynchronize(stream);
  if (starts[rows] != tokens) return cudaErrorInvalidValue;
#ifdef FAULT
  const int longest = (tokens + rows - 1) / rows;
#else
  int longest = 0;
  for (int row = 0; row < rows; ++row) longest = std::max(longest, starts[row + 1] - starts[row]);
#endif
  prefill<<<dim3(rows, heads, longest), 32, 0, stream>>>(q, k, v, o, q_starts, kv_lens, table, table_width, kv_heads);
  return cudaGetLastError();
}
