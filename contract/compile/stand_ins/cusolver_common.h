// Used only where cuSOLVER's own header is not installed. PyTorch's headers name this type.
#pragma once

enum cusolverStatus_t { CUSOLVER_STATUS_SUCCESS };
