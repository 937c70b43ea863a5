# torch._grouped_mm as the expert layer of a mixture of experts.
version: 1
sets:
  torch-grouped-mm:
    kernels:
      grouped-mm:
        arrays: torch
        launch: grouped_mm.py:launch
        reference: reference.py:routed_matmul
        inputs:
          x: bf16[rows, k]
          w: bf16[experts, n, k]
          ids: i32[rows, slots] = route(experts)
        outputs:
          y: bf16[rows, slots, n]
        shapes:
          - {rows: 100, slots: 2, experts: 5, n: 80, k: 160}
        served:
          - {rows: 512, slots: 8, experts: 128, n: 768, k: 2048} # Qwen3-30B-A3B
        dims:
          rows: {tile: 128}
          n: {tile: 128, step: 8} # the operator wants strides that are multiples of 16 bytes
          k: {tile: 64, step: 8}
