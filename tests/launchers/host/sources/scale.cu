#include <cuda_runtime.h>

__global__ void scale_kernel(const float* x, const float* w, float* y, int n) {
  const size_t row = blockIdx.y;
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[row * n + i] = x[row * n + i] * w[i];
}

void launch_scale(const float* x, const float* w, float* y, int rows, int n, cudaStream_t stream) {
  scale_kernel<<<dim3(1, rows), 4, 0, stream>>>(x, w, y, n);
}
