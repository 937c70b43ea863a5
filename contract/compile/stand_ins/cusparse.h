// Used only where cuSPARSE's own header is not installed. PyTorch's headers name these types.
#pragma once

typedef struct cusparseContext* cusparseHandle_t;
enum cusparseStatus_t { CUSPARSE_STATUS_SUCCESS };
