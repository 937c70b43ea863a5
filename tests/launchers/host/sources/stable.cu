// The stable ABI, with an optional tensor and two results.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include "scale.cu"

using torch::stable::Tensor;

Tensor scale(const Tensor& x, const Tensor& w) {
  const torch::stable::accelerator::DeviceGuard guard(x.get_device_index());
  void* stream;
  aoti_torch_get_current_cuda_stream(x.get_device_index(), &stream);
  Tensor y = torch::stable::empty_like(x);
  launch_scale((float*)x.data_ptr(), (float*)w.data_ptr(), (float*)y.data_ptr(), x.size(0), x.size(1),
               (cudaStream_t)stream);
  return y;
}

std::tuple<Tensor, Tensor> twice(Tensor x, std::optional<Tensor> w, std::optional<Tensor> none) {
  STD_TORCH_CHECK(w && !none);
  return {scale(x, *w), scale(scale(x, *w), *w)};
}

STABLE_TORCH_LIBRARY(stable_demo, m) { m.def("scale(Tensor x, Tensor w) -> Tensor"); }
STABLE_TORCH_LIBRARY_IMPL(stable_demo, CUDA, m) { m.impl("scale", TORCH_BOX(&scale)); }
