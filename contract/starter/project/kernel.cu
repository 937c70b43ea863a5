// RMSNorm, one warp a row.
extern "C" __global__ void rmsnorm(const float* x, const float* w, float* y, int n, float eps) {
  x += (size_t)blockIdx.x * n;
  y += (size_t)blockIdx.x * n;

  float squares = 0.f;
  for (int i = threadIdx.x; i < n; i += 32) squares += x[i] * x[i];
  for (int lanes = 16; lanes > 0; lanes /= 2) squares += __shfl_xor_sync(0xffffffff, squares, lanes);

  const float scale = rsqrtf(squares / n + eps);
  for (int i = threadIdx.x; i < n; i += 32) y[i] = x[i] * scale * w[i];
}
