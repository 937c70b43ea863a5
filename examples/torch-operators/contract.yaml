# PyTorch's CUDA operators, held to the intervals of a correct fp32 kernel. docs/libraries.md explains the findings.
# With --backend cpu this checks PyTorch's CPU operators instead, which have findings of their own.
version: 1

x-operator: &operator
  arrays: torch
  shapes:
    - {rows: 33, n: 160}
  served:
    - {rows: 512, n: 4096}
  dims:
    rows: {min: 0}
    n: {tile: 32}

sets:
  norms:
    kernels:
      rms-norm:
        <<: *operator
        launch: operators.py:rms_norm
        reference: reference.py:rms_norm
        params: {eps: 1e-6}
        inputs: {x: "bf16[rows, n]", w: "bf16[n]"}
        outputs: {y: "bf16[rows, n]"}
      add-rms-norm:
        like: rms-norm
        launch: operators.py:add_rms_norm
        reference: reference.py:add_rms_norm
        inputs: {x: "bf16[rows, n]", residual: "bf16[rows, n]", w: "bf16[n]"}
        outputs: {y: "bf16[rows, n]", residual: "bf16[rows, n]"}
      layer-norm:
        <<: *operator
        launch: operators.py:layer_norm
        reference: reference.py:layer_norm
        params: {eps: 1e-5}
        inputs: {x: "f32[rows, n]", w: "f32[n]", b: "f32[n]"}
        outputs: {y: "f32[rows, n]"}

  softmax:
    kernels:
      softmax:
        <<: *operator
        launch: operators.py:softmax
        reference: reference.py:softmax
        inputs: {x: "f32[rows, n]"}
        outputs: {y: "f32[rows, n]"}
      log-softmax:
        <<: *operator
        launch: operators.py:log_softmax
        reference: reference.py:log_softmax
        inputs: {x: "bf16[rows, n]"}
        outputs: {y: "bf16[rows, n]"}

  activations:
    kernels:
      silu:
        <<: *operator
        launch: operators.py:silu
        reference: reference.py:silu
        inputs: {x: "f32[rows, n]"}
        outputs: {y: "f32[rows, n]"}
      gelu:
        like: silu
        launch: operators.py:gelu
        reference: reference.py:gelu
        params: {form: [erf, tanh]}
      swiglu:
        <<: *operator
        launch: operators.py:swiglu
        reference: reference.py:swiglu
        inputs: {gate: "bf16[rows, n]", up: "bf16[rows, n]"}
        outputs: {y: "bf16[rows, n]"}

  sums:
    kernels:
      sum:
        <<: *operator
        launch: operators.py:row_sum
        reference: reference.py:row_sum
        inputs: {x: "f32[rows, n]"}
        outputs: {y: "f32[rows]"}
        known:
          rows: with fewer rows, more threads share each row, so its terms are added in another order
      variance:
        like: sum
        launch: operators.py:variance
        reference: reference.py:variance
      cumsum-f32:
        like: sum
        launch: operators.py:running_sum
        reference: reference.py:running_sum
        outputs: {y: "f32[rows, n]"}
        known:
          rows: &scan-order the row count picks the scan's kernel and block, and so the order of its additions
      cumsum-bf16:
        like: cumsum-f32
        inputs: {x: "bf16[rows, n]"}
        outputs: {y: "bf16[rows, n]"}
        known:
          bound: &bf16-sums the scan rounds every partial sum to bf16; pass dtype=torch.float32
          exact: *bf16-sums
          extremes: *bf16-sums
          nonfinite: *bf16-sums
          wide: *bf16-sums
          rows: *scan-order
