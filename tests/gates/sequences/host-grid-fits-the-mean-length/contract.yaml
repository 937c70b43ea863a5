version: 1
sets:
  correct:
    kernels:
      prefill:
        source: kernel.cu
        reference: reference.py:prefill
        inputs:
          q: bf16[rows, queries, heads, d]
          k: bf16[rows, context, kv_heads, d]
          v: bf16[rows, context, kv_heads, d]
        outputs:
          o: bf16[rows, queries, heads, d]
        ragged: {queries: q_lens, context: kv_lens}
        require: [queries <= context]
        layout:
          q: {packed: q_starts}
          o: {packed: q_starts}
          k: {paged: table, page: 16}
          v: {paged: table, page: 16}
        chunks: {along: queries, context: context}
        launch:
          call: run_prefill
          args: q, k, v, o, q_starts, kv_lens, table, table.shape[1], rows, q.shape[0], heads, kv_heads, stream
        shapes:
          - {rows: 3, queries: 9, context: 70, heads: 2, kv_heads: 1, d: 32}
        dims:
          queries: {}
          context: {tile: 32}
  faulty:
    kernels:
      prefill:
        like: correct/prefill
        defines: {FAULT: 1}
