# `x @ w.T` in bf16. Every value is within its bound, and yet a row's bits depend on the size of its batch.
version: 1
sets:
  torch-matmul:
    kernels:
      default:
        arrays: torch
        launch: matmul.py:with_defaults
        reference: reference.py:linear
        inputs:
          x: bf16[rows, k]
          w: bf16[n, k]
        outputs:
          y: bf16[rows, n]
        shapes:
          - {rows: 33, n: 128, k: 4096}
        served:
          - {rows: 1, n: 4096, k: 4096}
          - {rows: 16, n: 4096, k: 4096}
          - {rows: 2048, n: 4096, k: 4096}
        dims:
          rows: {min: 0}
          n: {tile: 64}
          k: {tile: 64}
        known:
          rows: cuBLAS picks its kernel by the row count, and each kernel sums in its own order
      fp32-reduction:
        like: default
        launch: matmul.py:with_fp32_reduction
      no-split-k:
        like: default
        launch: matmul.py:without_split_k
