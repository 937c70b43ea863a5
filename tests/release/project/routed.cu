extern "C" __global__ void routed(const float* x, const float* w, const int* ids, float* y, int slots, int experts,
                                  int n, int k, int first, int skip, int clear) {
  const size_t pair = blockIdx.x;
  const int expert = ids[pair] - first;
  const bool here = expert >= 0 && expert < experts;
  if (here ? ids[pair] == skip : !clear) return;
  for (int j = 0; j < n; ++j) {
    float sum = 0;
    for (int i = 0; here && i < k; ++i) sum = fmaf(x[pair / slots * k + i], w[(size_t(expert) * n + j) * k + i], sum);
    y[pair * n + j] = sum;
  }
}
