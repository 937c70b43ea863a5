// Used only where cuBLAS's own header is not installed. PyTorch's headers name this type.
#pragma once
#include <cublas_v2.h>

typedef struct cublasLtContext* cublasLtHandle_t;
