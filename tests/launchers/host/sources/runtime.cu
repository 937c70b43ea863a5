// y = x * w, in one of many ways. One function holds them all, so that they share a build.
#include <cuda_runtime.h>

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

extern "C" int cublasCreate_v9(void**);  // as from a library that is not there

__constant__ float constant_w[64];

__global__ void scale(const float* x, const float* w, float* y, int n) {
  const size_t row = blockIdx.x;
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[row * n + i] = x[row * n + i] * (w ? w[i] : constant_w[i]);
}

__global__ void add(const float* x, float* y, int n) {
  const size_t row = blockIdx.x;
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[row * n + i] += x[row * n + i];
}

cudaError_t run(const std::string& way, const float* x, const float* w, float* y, int rows, int n, cudaStream_t stream) {
  const size_t bytes = sizeof(float) * rows * n;
  if (way == "symbol") {
    cudaMemcpyToSymbolAsync(constant_w, w, sizeof(float) * n, 0, cudaMemcpyDeviceToDevice, stream);
    scale<<<rows, 4, 0, stream>>>(x, nullptr, y, n);
  } else if (way == "streams") {
    cudaStream_t side;
    cudaEvent_t event;
    cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    cudaEventRecord(event, stream);
    cudaStreamWaitEvent(side, event);
    void* args[] = {&x, &w, &y, &n};
    cudaLaunchKernel((void*)scale, rows, 4, args, 0, side);
    cudaEventRecord(event, side);
    cudaStreamWaitEvent(stream, event);
    cudaEventDestroy(event);
    cudaStreamDestroy(side);
  } else if (way == "occupancy") {
    int blocks, threads;
    cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, scale, 0, 64);
    scale<<<rows, threads, 0, stream>>>(x, w, y, n);
  } else if (way == "kept workspace") {
    static float* workspace;
    static size_t held;
    if (held < bytes) cudaFree(workspace), cudaMalloc(&workspace, held = bytes);
    scale<<<rows, 4, 0, stream>>>(x, w, workspace, n);
    return cudaMemcpyAsync(y, workspace, bytes, cudaMemcpyDeviceToDevice, stream);
  } else if (way == "reads back") {
    std::vector<float> host(n);
    float* copy;
    cudaMemcpy(host.data(), w, sizeof(float) * n, cudaMemcpyDeviceToHost);
    cudaMalloc(&copy, sizeof(float) * n);
    cudaMemcpy(copy, host.data(), sizeof(float) * n, cudaMemcpyHostToDevice);
    scale<<<rows, 4, 0, stream>>>(x, copy, y, n);
    return cudaFree(copy);
  } else if (way == "short workspace" || way == "dirty workspace") {
    float* workspace;
    cudaMalloc(&workspace, bytes - (way == "short workspace" ? 4 : 0));
    scale<<<rows, 4, 0, stream>>>(x, w, y, n);
    add<<<rows, 4, 0, stream>>>(y, workspace, n);
    if (way == "dirty workspace") cudaMemcpyAsync(y, workspace, bytes, cudaMemcpyDeviceToDevice, stream);
    return cudaFree(workspace);
  } else if (way == "long memset") {
    cudaMemsetAsync(y, 0, bytes + 4, stream);
    scale<<<rows, 4, 0, stream>>>(x, w, y, n);
  } else if (way == "ignores a refusal") {
    scale<<<rows, 4, 0, stream>>>(x, w, y, n);
    add<<<1, 2048, 0, stream>>>(x, y, 0);
    cudaGetLastError();
  } else if (way == "much shared memory") {
    const int shared = 100 << 10;
    cudaFuncSetAttribute(scale, cudaFuncAttributeMaxDynamicSharedMemorySize, shared);
    scale<<<rows, 4, shared, stream>>>(x, w, y, n);
  } else if (way == "overflows a size") {
    float* workspace;
    return cudaMalloc(&workspace, -n);
  } else if (way == "returns an error") {
    return cudaErrorInvalidValue;
  } else if (way == "throws") {
    throw std::invalid_argument("n is too small");
  } else if (way == "exits") {
    exit(0);
  } else if (way == "aborts") {
    abort();
  } else if (way == "never returns") {
    while (true) scale<<<rows, 4, 0, stream>>>(x, w, y, n);
  } else if (way == "needs a library") {
    cublasCreate_v9(nullptr);
  } else {
    scale<<<rows, 4, 0, stream>>>(x, w, y, n);
  }
  return cudaGetLastError();
}
