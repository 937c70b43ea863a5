// ggml's CMake build writes this file.
#define GGML_VERSION "0"
#define GGML_COMMIT "unknown"
