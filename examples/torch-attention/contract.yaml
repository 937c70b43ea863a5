# Each backend of scaled_dot_product_attention, as causal attention over a cache.
version: 1
sets:
  torch-attention:
    kernels:
      efficient:
        arrays: torch
        launch: sdpa.py:launch
        reference: reference.py:causal
        params: {backend: EFFICIENT_ATTENTION, weights: bf16}
        inputs:
          q: bf16[rows, queries, heads, d]
          k: bf16[rows, context, heads, d]
          v: bf16[rows, context, heads, d]
        outputs:
          o: bf16[rows, queries, heads, d]
        require: queries <= context
        chunks: {along: queries, context: context}
        shapes:
          - {rows: 3, queries: 20, context: 150, heads: 2, d: 64}
          - {rows: 2, queries: 150, context: 150, heads: 2, d: 64} # a whole prompt
        served:
          - {rows: 16, queries: 1, context: 4096, heads: 8, d: 128}
        dims:
          queries: {}
          context: {tile: 128, max: 4096}
      flash:
        like: efficient
        params: {backend: FLASH_ATTENTION, weights: bf16}
        known:
          rows: &batch-dependent last bits depend on the batch
          chunks: last bits differ one token at a time
          over_cap: &too-many-rows a call with over 100,000 rows raises an error
          wide: *too-many-rows
      cudnn:
        like: efficient
        params: {backend: CUDNN_ATTENTION, weights: bf16}
        dims:
          queries: {}
          context: {tile: 128, min: 2, max: 4096} # PyTorch refuses a single key
        known:
          extremes: PyTorch masks a key by adding -65504 to its score, so a large enough score shows through
          repeat: at a long context, an element now and then differs between two runs
          over_cap: *too-many-rows
      math:
        like: efficient
        params: {backend: MATH, weights: f32}
        known:
          chunks: last bits differ one token at a time
          wide: *batch-dependent
