# The bundled attention kernels beside scaled_dot_product_attention, for `kernelgate bench`. docs/bench.md has the commands.
version: 1

x-heads: &heads {kv_heads: 8, group: 4, d: 128} # Llama-3-8B

x-peer: &peer # It reads dense tensors, so it pays for no page table.
  arrays: torch
  launch: peer.py:flash
  reference: peer.py:causal
  inputs:
    q: &queries bf16[rows, queries, kv_heads * group, d]
    k: bf16[rows, context, kv_heads, d]
    v: bf16[rows, context, kv_heads, d]
  outputs:
    o: *queries

x-bundled: &bundled
  arrays: null
  launch: ../../kernels/attention.py:attend
  reference: ../../references/attention.py:causal
  params: {tile: 64, split: 256}
  ragged: {queries: q_lens, context: kv_lens}
  require: queries <= context
  layout:
    q: {packed: starts}
    o: {packed: starts}
    k: {paged: table, page: 16}
    v: {paged: table, page: 16}

x-fp8: &fp8
  params: {tile: 32, split: 256} # a tile waits in registers to be widened, and 64 keys would spill
  inputs:
    q: *queries
    k: e4m3[rows, context, kv_heads, d]
    v: e4m3[rows, context, kv_heads, d]
    k_scales: f32[kv_heads] = uniform(0.3, 1.5)
    v_scales: f32[kv_heads] = uniform(0.3, 1.5)

# `shapes` has one key head, and `dims` lists the ragged dims, so that only a GPU's reference meets the served sizes.
sets:
  prefill:
    kernels:
      flash-prefill:
        <<: *peer
        shapes:
          - {<<: *heads, kv_heads: 1, rows: 2, queries: 40, context: 40}
        served:
          - {<<: *heads, rows: 4, queries: 2048, context: 2048}
      prefill:
        <<: *bundled
        like: flash-prefill
        source: ../../kernels/attention.cu
        dims: {queries: {}, context: {tile: 64}}
      prefill-fp8:
        like: prefill
        <<: *fp8
  decode:
    kernels:
      flash-decode:
        <<: *peer
        shapes:
          - {<<: *heads, kv_heads: 1, rows: 2, queries: 1, context: 70}
        served:
          - {<<: *heads, rows: 64, queries: 1, context: 4096}
      decode:
        <<: *bundled
        like: flash-decode
        source: ../../kernels/attention.cu
        dims: {queries: {max: 1}, context: {tile: 64}}
        scratch:
          results: f32[rows, kv_heads * group, cdiv(context, split), 2 + d]
      decode-fp8:
        like: decode
        <<: *fp8
