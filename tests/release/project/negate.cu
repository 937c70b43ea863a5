extern "C" __global__ void negate(const float* x, float* y, int n) {
  const size_t row = blockIdx.x;
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[row * n + i] = -x[row * n + i];
}
