"""What a request answers: one of CUDA's error codes, or one of the two instructions that connection.h names."""

STOP, FORWARD = -1, -2
SUCCESS, INVALID_VALUE, UNKNOWN = 0, 1, 999

ERROR_NAMES = {
    SUCCESS: "cudaSuccess",
    INVALID_VALUE: "cudaErrorInvalidValue",
    2: "cudaErrorMemoryAllocation",
    9: "cudaErrorInvalidConfiguration",
    12: "cudaErrorInvalidPitchValue",
    52: "cudaErrorMissingConfiguration",
    101: "cudaErrorInvalidDevice",
    801: "cudaErrorNotSupported",
    UNKNOWN: "cudaErrorUnknown",
}
