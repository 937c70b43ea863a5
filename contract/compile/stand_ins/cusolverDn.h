// Used only where cuSOLVER's own header is not installed. PyTorch's headers name this type.
#pragma once
#include <cusolver_common.h>

typedef struct cusolverDnContext* cusolverDnHandle_t;
