// Planted bug: a block for each (token, slot) adds its term with atomics, so the order of the sum is up to the GPU.
__global__ void add_slot(const float* h, const float* weights, float* y, int slots, int n) {
  const size_t pair = blockIdx.x;
  for (int column = threadIdx.x; column < n; column += blockDim.x)
    atomicAdd(&y[pair / slots * n + column], h[pair * n + column] * weights[pair]);
}
