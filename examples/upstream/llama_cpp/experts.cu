// Fills ggml's structs and calls its own dispatch, ggml_cuda_mul_mat_vec_q, as its CUDA backend does for a routed layer.
#include "ggml-cuda/mmvq.cuh"

// The little of ggml-cuda.cu that the dispatch needs. That file would bring every other operator with it.

int ggml_cuda_get_device() { return 0; }

const ggml_cuda_device_info& ggml_cuda_info() {
  static const ggml_cuda_device_info info = [] {
    cudaDeviceProp gpu;
    CUDA_CHECK(cudaGetDeviceProperties(&gpu, 0));
    ggml_cuda_device_info info{1, 1};
    info.devices[0] = {100 * gpu.major + 10 * gpu.minor, gpu.multiProcessorCount, gpu.sharedMemPerBlock,
                       gpu.sharedMemPerBlockOptin};
    info.devices[0].warp_size = gpu.warpSize;
    return info;
  }();
  return info;
}

void ggml_cuda_error(const char* statement, const char*, const char* file, int line, const char* message) {
  ggml_abort(file, line, "%s: %s", statement, message);
}

ggml_backend_cuda_context::~ggml_backend_cuda_context() {}

ggml_backend_buffer_usage ggml_backend_buffer_get_usage(ggml_backend_buffer_t) {
  return GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

// Unlike ggml's own pool it keeps nothing, so that each call's workspace is poisoned and guarded.
struct Pool : ggml_cuda_pool {
  cudaStream_t stream;
  explicit Pool(cudaStream_t stream) : stream(stream) {}
  void* alloc(size_t size, size_t* actual_size) override {
    void* memory;
    CUDA_CHECK(cudaMallocAsync(&memory, *actual_size = size, stream));
    return memory;
  }
  void free(void* memory, size_t) override { CUDA_CHECK(cudaFreeAsync(memory, stream)); }
};

// ggml lists the fastest axis first.
static ggml_tensor tensor(ggml_type type, const void* data, int64_t a, int64_t b, int64_t c = 1) {
  const size_t row = ggml_row_size(type, a);
  ggml_tensor made{type, nullptr, {a, b, c, 1}, {ggml_type_size(type), row, row * b, row * b * c}};
  made.data = const_cast<void*>(data);
  return made;
}

// y = (x up[id] + bias[id]) * silu(x gate[id]), for each of a row's ids. The bias and the gate are optional.
void experts(float* y, const float* x, const void* up, const void* gate, const float* bias, const int* ids, int rows,
             int slots, int experts, int n, int k, cudaStream_t stream) {
  ggml_backend_cuda_context context(0);
  context.streams[0][0] = stream ? stream : cudaStreamLegacy;  // ggml takes a null stream for one not yet made
  context.pools[0][0] = std::make_unique<Pool>(stream);

  const ggml_tensor ups = tensor(GGML_TYPE_Q8_0, up, k, n, experts), gates = tensor(GGML_TYPE_Q8_0, gate, k, n, experts);
  const ggml_tensor input = tensor(GGML_TYPE_F32, x, k, 1, rows), biases = tensor(GGML_TYPE_F32, bias, n, experts);
  const ggml_tensor routes = tensor(GGML_TYPE_I32, ids, slots, rows);
  ggml_tensor output = tensor(GGML_TYPE_F32, y, n, slots, rows);

  ggml_cuda_mm_fusion_args_host fusion;
  fusion.x_bias = bias ? &biases : nullptr;
  fusion.gate = gate ? &gates : nullptr;
  fusion.glu_op = GGML_GLU_OP_SWIGLU;
  ggml_cuda_mul_mat_vec_q(context, &ups, &input, &routes, &output, gate || bias ? &fusion : nullptr);
}
