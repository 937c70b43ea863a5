# The bundled expert kernels beside torch._grouped_mm, for `kernelgate bench`. docs/bench.md has the command.
version: 1

x-plans:
  - &items-of-16
    items: i32[(rows * slots + 15 * min(experts, rows * slots)) // 16, 2 + 16]
    item_count: i32[1]
    spans: i32[experts, 2]
  - &items-of-128
    items: i32[(rows * slots + 127 * min(experts, rows * slots)) // 128, 2 + 128]
    item_count: i32[1]
    spans: i32[experts, 2]

x-packed: &packed
  packed: bf16[experts, n // 8, k // 32, 256]

sets:
  experts:
    kernels:
      # Its rows come sorted by expert, so it pays for no plan and no gather. Only the reference reads `ids`.
      grouped-mm:
        arrays: torch
        launch: peer.py:grouped_mm
        reference: ../../references/experts.py:matmul
        inputs:
          x: bf16[rows, slots, k]
          w: bf16[experts, n, k]
          ids: i32[rows, slots] = peer.py:sorted_ids
          ends: i32[experts] = peer.py:group_ends
        outputs:
          y: bf16[rows, slots, n]
        shapes:
          - {rows: 20, slots: 2, experts: 4, n: 32, k: 128}
        served:
          - {rows: 1, slots: 8, experts: 128, n: 1536, k: 2048} # Qwen3-30B-A3B, gate and up
          - {rows: 16, slots: 8, experts: 128, n: 1536, k: 2048}
          - {rows: 4096, slots: 8, experts: 128, n: 1536, k: 2048}
          - {rows: 1, slots: 6, experts: 128, n: 1856, k: 2688} # Nemotron-3-Nano, up
          - {rows: 16, slots: 6, experts: 128, n: 1856, k: 2688}
          - {rows: 4096, slots: 6, experts: 128, n: 1856, k: 2688}
        require: slots <= experts, n % 8 == 0, k % 64 == 0
        waive:
          rows: &grouped "`ends` describes the whole batch, so its rows cannot be sliced or moved"
          permute: *grouped
          over_cap: *grouped
          wide: *grouped
      nvfp4-decode:
        like: grouped-mm
        arrays: null
        source: ../../kernels/nvfp4_experts.cu
        launch: ../../kernels/experts.py:nvfp4
        params: {form: decode, epilogue: Linear<bf16>}
        inputs:
          x: bf16[rows, k]
          w: nvfp4[experts, n, k]
          ids: &ids i32[rows, slots] = route(experts)
        scratch: *items-of-16
        skip: ids
        waive: {}
      nvfp4-prompt:
        like: nvfp4-decode
        same_as: nvfp4-decode
        params: {form: prompt, epilogue: Linear<bf16>}
        scratch: *items-of-128
      fp8-decode:
        like: nvfp4-decode
        source: ../../kernels/fp8_experts.cu
        launch: ../../kernels/experts.py:fp8
        inputs:
          x: bf16[rows, k]
          w: fp8_block[experts, n, k]
          ids: *ids
      fp8-prompt:
        like: fp8-decode
        params: {form: prompt, epilogue: Linear<bf16>}
        scratch: *items-of-128
      bf16-decode:
        like: nvfp4-decode
        source: ../../kernels/bf16_experts.cu
        setup:
          entry: repack<4>
          grid: cdiv(experts * (n // 8) * (k // 32), 4)
          block: 128
          args: w, packed, experts, n, k, k, 1
        launch: ../../kernels/experts.py:bf16
        inputs:
          x: bf16[rows, k]
          w: bf16[experts, n, k]
          ids: *ids
        scratch: {<<: [*items-of-16, *packed]}
      bf16-prompt:
        like: bf16-decode
        same_as: bf16-decode
        params: {form: prompt, epilogue: Linear<bf16>}
        scratch: {<<: [*items-of-128, *packed]}
