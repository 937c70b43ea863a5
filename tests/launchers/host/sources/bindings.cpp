// One function, offered through pybind and as an operator. The narrow headers keep the build short.
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

void launch_scale(const float* x, const float* w, float* y, int rows, int n, cudaStream_t stream);

at::Tensor scale(const at::Tensor& x, const at::Tensor& w) {
  TORCH_CHECK(x.is_cuda() && w.is_cuda() && x.is_contiguous(), "scale needs contiguous CUDA tensors");
  TORCH_CHECK(x.size(1) <= 64, "a row has at most 64 values");
  const c10::cuda::CUDAGuard guard(x.device());
  at::Tensor y = at::empty_like(x);
  launch_scale(x.data_ptr<float>(), w.data_ptr<float>(), y.data_ptr<float>(), x.size(0), x.size(1),
               c10::cuda::getCurrentCUDAStream());
  return y;
}

TORCH_LIBRARY(demo, m) { m.def("scale(Tensor x, Tensor w) -> Tensor"); }
TORCH_LIBRARY_IMPL(demo, CUDA, m) { m.impl("scale", &scale); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
