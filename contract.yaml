# The bundled suite: inference kernels, their contracts, and the planted bugs that prove each check can fail.
# docs/suite.md is the tour.
version: 1
targets: [sm_80, sm_86, sm_89, sm_90a, sm_120]

x-models:
  - &qwen3-up {experts: 128, slots: 8, n: 768, k: 2048} # Qwen3-30B-A3B
  - &qwen3-down {experts: 128, slots: 8, n: 2048, k: 768}
  - &nemotron-up {experts: 128, slots: 6, n: 1856, k: 2688} # Nemotron-3-Nano
  - &nemotron-down {experts: 128, slots: 6, n: 2688, k: 1856}
  - &deepseek-up {experts: 256, slots: 8, n: 2048, k: 7168} # DeepSeek-V3
  - &deepseek-down {experts: 256, slots: 8, n: 7168, k: 2048}
  - &gpt-oss {experts: 32, slots: 4, n: 2880, k: 2880} # gpt-oss-20b

# The routing plan's buffers. Each expert in use may end in a part-filled item.
x-plans:
  - &items-of-16
    items: i32[(rows * slots + 15 * min(experts, rows * slots)) // 16, 2 + 16]
    item_count: i32[1]
    spans: i32[experts, 2]
  - &items-of-128
    items: i32[(rows * slots + 127 * min(experts, rows * slots)) // 128, 2 + 128]
    item_count: i32[1]
    spans: i32[experts, 2]

# The tile along n differs by kernel: a block has 16 or 128 weight rows, and a gated column takes two. The wgmma form's
# 192 and 256 are a tile and a half, and two tiles.
x-expert-dims: &expert-dims
  rows: {tile: 16}
  slots: {}
  experts: {}
  k: {tile: 128, step: 64}

sets:
  nvfp4-experts:
    kernels:
      swiglu-decode:
        source: kernels/nvfp4_experts.cu
        launch: kernels/experts.py:nvfp4
        reference: references/experts.py:gate_up_swiglu
        params: {form: decode, epilogue: SwiGlu}
        inputs:
          x: bf16[rows, k]
          w: nvfp4[experts, 2 * n, k]
          ids: &ids i32[rows, slots] = route(experts, ignored=true)
        outputs:
          y: bf16[rows, slots, n]
        scratch: *items-of-16
        skip: ids
        shapes:
          - &shared-expert-last {rows: 300, slots: 4, experts: 9, n: 24, k: 128}
        dims: {<<: *expert-dims, n: {tile: 8}}
        served:
          - {<<: *qwen3-up, rows: 1}
          - {<<: *qwen3-up, rows: 16}
          - {<<: *qwen3-up, rows: 4096}
          - {<<: *deepseek-up, rows: 3}
          - {<<: *deepseek-up, rows: 4096}
      swiglu-prompt:
        like: swiglu-decode
        same_as: swiglu-decode
        params: {form: prompt, epilogue: SwiGlu}
        scratch: *items-of-128
        dims: {<<: *expert-dims, n: {tile: 64}}
      relu2-decode:
        like: swiglu-decode
        reference: references/experts.py:up_relu2
        params: {form: decode, epilogue: Relu2}
        inputs:
          x: bf16[rows, k]
          w: nvfp4[experts, n, k]
          ids: *ids
        dims: {<<: *expert-dims, n: {tile: 16}}
        served:
          - {<<: *nemotron-up, rows: 1}
          - {<<: *nemotron-up, rows: 16}
          - {<<: *nemotron-up, rows: 300}
          - {<<: *nemotron-up, rows: 4096}
      relu2-prompt:
        like: relu2-decode
        same_as: relu2-decode
        params: {form: prompt, epilogue: Relu2}
        scratch: *items-of-128
        dims: {<<: *expert-dims, n: {tile: 128}}
      down-bf16-decode:
        like: relu2-decode
        reference: references/experts.py:matmul
        params: {form: decode, epilogue: Linear<bf16>}
        inputs:
          x: bf16[rows, slots, k]
          w: nvfp4[experts, n, k]
          ids: *ids
        served:
          - {<<: *qwen3-down, rows: 1}
          - {<<: *qwen3-down, rows: 4096}
          - {<<: *nemotron-down, rows: 16}
          - {<<: *nemotron-down, rows: 4096}
          - {<<: *deepseek-down, rows: 4096}
      down-bf16-prompt:
        like: down-bf16-decode
        same_as: down-bf16-decode
        params: {form: prompt, epilogue: Linear<bf16>}
        scratch: *items-of-128
        dims: {<<: *expert-dims, n: {tile: 128}}
      down-f32-decode:
        like: down-bf16-decode
        params: {form: decode, epilogue: Linear<float>}
        outputs:
          y: f32[rows, slots, n]
        shapes:
          - *shared-expert-last
          - {rows: 40, slots: 1, experts: 1025, n: 2, k: 64} # more experts than a block of the plan has threads
      down-f32-prompt:
        like: down-f32-decode
        same_as: down-f32-decode
        params: {form: prompt, epilogue: Linear<float>}
        scratch: *items-of-128
        dims: {<<: *expert-dims, n: {tile: 128}}

    controls:
      last-k-group-dropped:
        of: down-f32-decode
        expect: bound
        replace: {"if (chunk >= chunks) break;": "if (chunk >= chunks - 1) break;"}
      sums-in-bf16:
        of: down-bf16-decode
        expect: exact
        replace: &sums-in-bf16
          "multiply_chunk(sums, upper, lower, x);": |
            multiply_chunk(sums, upper, lower, x);
            for (float& sum : sums.upper) sum = round_to_bf16(sum);
            for (float& sum : sums.lower) sum = round_to_bf16(sum);
      scales-rebiased-by-an-add: # right for normal scales; wrong for zero and subnormal ones
        of: down-f32-decode
        expect: extremes
        replace:
          "multiply_bf16x2(tiny.x, kTwoToThe120)": "__vaddus2(tiny.x, 0x3c003c00)"
          "multiply_bf16x2(tiny.y, kTwoToThe120)": "__vaddus2(tiny.y, 0x3c003c00)"
      relu-by-fmaxf:
        of: relu2-decode
        expect: nonfinite
        replace: {"at_least(value, 0.f)": "fmaxf(value, 0.f)"}
      split-k-adds-with-atomics: # a block for each chunk of k
        of: down-f32-decode
        expect: repeat
        replace:
          "panel.add_product(sums[tile], x": "if (chunk == blockIdx.y) panel.add_product(sums[tile], x"
          "out[line] = Epilogue::apply(upper);": "atomicAdd(&out[line], upper);"
          "out[line + lines()] = Epilogue::apply(lower);": "atomicAdd(&out[line + lines()], lower);"
        outputs:
          y: f32[rows, slots, n] = zeros
        shapes:
          - {rows: 16, slots: 4, experts: 9, n: 64, k: 2048}
        launch:
          - &plan-in-one-block
            entry: plan_items<16>
            grid: 1
            block: 256
            args: ids, spans, items, item_count, rows * slots, experts, 0, 3
          - &down-f32-decode
            entry: multiply_items<Decode, Linear<float>>
            grid: rows * slots * cdiv(n, 64), k // 64
            block: 128
            args: w.codes, w.scales, w.tensor_scale, x, y, items, item_count, n, k, 1, skip
      stage-refilled-with-no-barrier:
        of: down-f32-prompt
        expect: race
        replace: {"__syncthreads();  // this chunk has arrived": "// this chunk has arrived"}
      wgmma-sums-read-with-no-wait:
        of: down-f32-prompt
        expect: race
        replace: {"wait_for_products<kWidth>(sums);": ""}
      wgmma-stage-read-with-no-wait:
        of: down-f32-prompt
        expect: race
        replace: {"shared.ring.wait_for_chunk(chunk);": ""}
      wgmma-waits-for-the-wrong-phase: # right until the ring wraps round
        of: down-f32-prompt
        expect: race
        replace: {"wait_for_phase(chunk / kStages);": "wait_for_phase(0);"}
      wgmma-stage-released-too-early: # with the weights in registers, but the activations still being read
        of: down-f32-prompt
        expect: race
        replace:
          "shared.ring.release(chunk);": ""
          "wait_for_products<kWidth>(sums);": "shared.ring.release(chunk); wait_for_products<kWidth>(sums);"
      small-batches-sum-each-chunk-apart: # shorter dependency chains, where too few warps run to hide them
        of: down-f32-decode
        expect: rows
        replace:
          "multiply_chunk(sums, upper, lower, x);": |
            if (gridDim.x >= 132) return multiply_chunk(sums, upper, lower, x);
            Sums part{};
            multiply_chunk(part, upper, lower, x);
            for (int i = 0; i < 2; ++i) sums.upper[i] += part.upper[i], sums.lower[i] += part.lower[i];
      k-padded-with-zero-weights: # the padding meets the next row's activations, and 0 x NaN is NaN
        of: down-f32-decode
        expect: permute
        replace:
          "if (chunk >= chunks) break;": ""
          "if (i < chunks_left)": "if (chunks_left > 0)"
          "= load_with_line(row.scales);": "= load_with_line(row.scales); else row.loaded_scales = 0;"
      prompt-sums-in-another-order:
        of: down-f32-prompt
        expect: same_as
        replace:
          "x(matmul.x)": "x(matmul.x + (matmul.shape.chunks - 1) * kChunk)"
          "(x + chunk * kChunk)": "(x - chunk * kChunk)"
          "[&](int chunk) {": "[&](int turn) { const int chunk = chunks - 1 - turn;"
      prompt-ignores-skip:
        of: relu2-prompt
        expect: skip
        replace: &ignores-skip {"if (item.expert == skip) return;": ""}
      plan-clears-one-expert-too-many:
        of: down-f32-decode
        expect: guards
        replace:
          "expert < experts; expert += threads) spans": "expert <= experts; expert += threads) spans"
      plan-marks-ids-as-placed:
        of: down-f32-decode
        expect: inputs
        replace:
          "else plan.place_pair(pair, expert);": "else plan.place_pair(pair, expert), const_cast<int*>(ids)[pair] = -1;"
      zeros-are-not-stored: # counts on a cleared output
        of: relu2-decode
        expect: written
        replace:
          "out[line] = Epilogue::apply(upper);": "if (!(upper <= 0.f)) out[line] = Epilogue::apply(upper);"
      routed-rows-on-grid-y:
        of: down-f32-decode
        expect: over_cap
        by: launch
        replace: {"item_index = blockIdx.x / blocks_per_item;": "item_index = blockIdx.y;"}
        launch:
          - *plan-in-one-block
          - {<<: *down-f32-decode, grid: "cdiv(n, 64), rows * slots"}
      output-offset-in-32-bits:
        of: down-bf16-decode
        expect: wide
        by: crash
        replace: {"auto* out = y + size_t(pair) * n;": "const int offset = size_t(pair) * n; auto* out = y + offset;"}
      reserves-hoppers-shared-memory: # to have an SM to itself; sm_86, sm_89 and sm_120 have 99 KiB
        of: down-f32-decode
        expect: limits
        launch:
          - *plan-in-one-block
          - {<<: *down-f32-decode, grid: "rows * slots * cdiv(n, 64)", shared: 128 * 1024}

  bf16-experts:
    kernels:
      # Both repacks are held to one layout, element for element, so they give the same bytes.
      repack-nk:
        source: kernels/bf16_experts.cu
        reference: references/layouts.py:fragment_blocks
        inputs:
          w: bf16[experts, n, k]
        outputs: &packed
          packed: bf16[experts, n // 8, k // 32, 256]
        launch: &repack
          entry: repack<4>
          grid: cdiv(experts * (n // 8) * (k // 32), 4)
          block: 128
          args: w, packed, experts, n, k, k, 1
        shapes:
          - {experts: 3, n: 24, k: 96}
        dims:
          experts: {}
          n: {tile: 8, step: 8}
          k: {tile: 128, step: 32}
        served:
          - {experts: 16, n: 1856, k: 2688}
          - {experts: 16, n: 2688, k: 1856}
      repack-kn:
        like: repack-nk
        reference: references/layouts.py:fragment_blocks_of_transposed
        inputs:
          w: bf16[experts, k, n]
        launch: {<<: *repack, args: "w, packed, experts, n, k, 1, n"}
      relu2-decode:
        like: nvfp4-experts/relu2-decode
        source: kernels/bf16_experts.cu
        setup: *repack
        launch: kernels/experts.py:bf16
        inputs:
          x: bf16[rows, k]
          w: bf16[experts, n, k]
          ids: *ids
        scratch: {<<: [*items-of-16, *packed]}
        dims: {<<: *expert-dims, n: {tile: 16, step: 8}}
      relu2-prompt:
        like: relu2-decode
        same_as: relu2-decode
        params: {form: prompt, epilogue: Relu2}
        scratch: {<<: [*items-of-128, *packed]}
        dims: {<<: *expert-dims, n: {tile: 128, step: 8}}
      down-bf16-decode:
        like: relu2-decode
        reference: references/experts.py:matmul
        params: {form: decode, epilogue: Linear<bf16>}
        inputs:
          x: bf16[rows, slots, k]
          w: bf16[experts, n, k]
          ids: *ids
        served:
          - {<<: *nemotron-down, rows: 1}
          - {<<: *nemotron-down, rows: 16}
          - {<<: *nemotron-down, rows: 4096}
          - {<<: *qwen3-down, rows: 1}
          - {<<: *qwen3-down, rows: 4096}
      down-bf16-prompt:
        like: down-bf16-decode
        same_as: down-bf16-decode
        params: {form: prompt, epilogue: Linear<bf16>}
        scratch: {<<: [*items-of-128, *packed]}
        dims: {<<: *expert-dims, n: {tile: 128, step: 8}}
      down-f32-decode:
        like: down-bf16-decode
        params: {form: decode, epilogue: Linear<float>}
        outputs:
          y: f32[rows, slots, n]
      down-f32-prompt:
        like: down-f32-decode
        same_as: down-f32-decode
        params: {form: prompt, epilogue: Linear<float>}
        scratch: {<<: [*items-of-128, *packed]}
        # The wgmma form's blocks, and its ring of four chunks, which two tiles and a step wrap round twice.
        dims: {<<: *expert-dims, n: {tile: 256, step: 8}, k: {tile: 256, step: 64}}

    controls:
      one-group-of-32-short:
        of: down-bf16-decode
        expect: bound
        replace:
          "return packed;": "if (chunk == shape.chunks - 1) packed.blocks[1] = {}; return packed;"
      sums-in-bf16:
        of: relu2-prompt
        expect: exact
        replace: *sums-in-bf16

  fp8-experts:
    kernels:
      swiglu-decode:
        <<: &fp8 {source: kernels/fp8_experts.cu, launch: "kernels/experts.py:fp8"}
        like: nvfp4-experts/swiglu-decode
        inputs:
          x: bf16[rows, k]
          w: fp8_block[experts, 2 * n, k]
          ids: *ids
      swiglu-prompt:
        like: swiglu-decode
        same_as: swiglu-decode
        params: {form: prompt, epilogue: SwiGlu}
        scratch: *items-of-128
        dims: {<<: *expert-dims, n: {tile: 64}}
      relu2-decode:
        <<: *fp8
        like: nvfp4-experts/relu2-decode
        inputs:
          x: bf16[rows, k]
          w: fp8_block[experts, n, k]
          ids: *ids
      relu2-prompt:
        like: relu2-decode
        same_as: relu2-decode
        params: {form: prompt, epilogue: Relu2}
        scratch: *items-of-128
        dims: {<<: *expert-dims, n: {tile: 128}}
      down-bf16-decode:
        <<: *fp8
        like: nvfp4-experts/down-bf16-decode
        inputs:
          x: bf16[rows, slots, k]
          w: fp8_block[experts, n, k]
          ids: *ids
      down-bf16-prompt:
        like: down-bf16-decode
        same_as: down-bf16-decode
        params: {form: prompt, epilogue: Linear<bf16>}
        scratch: *items-of-128
        dims: {<<: *expert-dims, n: {tile: 128}}
      down-f32-decode:
        like: down-bf16-decode
        params: {form: decode, epilogue: Linear<float>}
        outputs:
          y: f32[rows, slots, n]
      down-f32-prompt:
        like: down-f32-decode
        same_as: down-f32-decode
        params: {form: prompt, epilogue: Linear<float>}
        scratch: *items-of-128
        dims: {<<: *expert-dims, n: {tile: 128}}

    controls:
      prompt-ignores-skip:
        of: swiglu-prompt
        expect: skip
        replace: *ignores-skip
      wgmma-ignores-skip:
        of: swiglu-prompt
        expect: skip
        replace: {"if (expert == skip) return;  // its rows": "// its rows"}
      scale-stride-rounds-down: # right until k leaves a partial block
        of: down-f32-decode
        expect: bound
        replace: {"cdiv(shape.chunks * kChunk, kBlock)": "shape.chunks * kChunk / kBlock"}

  mxfp4-fusion:
    kernels:
      routed:
        source: kernels/fused_matvec.cu
        launch: kernels/matvec.py:mxfp4
        reference: references/matvec.py:fused
        params:
          use_bias: [true, false]
          glu: [clamped, swiglu, geglu, none] # a gate comes with its GLU
          use_gate_bias: [true, false]
        require: glu != "none" or not use_gate_bias
        subnormals: kept # the two least MXFP4 scales are subnormal here
        inputs: &fusion-inputs
          x: q8_1[rows, k]
          w: gguf_mxfp4[experts, n, k]
          bias: f32[experts, n]
          gate: gguf_mxfp4[experts, n, k]
          gate_bias: f32[experts, n]
          ids: *ids
        outputs:
          y: f32[rows, slots, n]
        shapes:
          - {rows: 40, slots: 2, experts: 5, n: 10, k: 288}
        dims: &matvec-dims
          slots: {}
          experts: {}
          n: {tile: 4}
          k: {tile: 256, step: 32}
        served:
          - {<<: *gpt-oss, rows: 1}
          - {<<: *gpt-oss, rows: 2}
          - {<<: *gpt-oss, rows: 64}
          - {<<: *gpt-oss, rows: 4096}
      routed-plain: # the dedicated kernel, through every check
        like: routed
        params: {use_bias: false, glu: none, use_gate_bias: false}
      dense:
        like: routed
        inputs:
          x: q8_1[rows, k]
          w: gguf_mxfp4[n, k]
          bias: f32[n]
          gate: gguf_mxfp4[n, k]
          gate_bias: f32[n]
        outputs:
          y: f32[rows, n]
        shapes:
          - {rows: 40, n: 10, k: 288}
        dims:
          n: {tile: 4}
          k: {tile: 256, step: 32}
        served:
          - {rows: 1, n: 2880, k: 2880}
          - {rows: 2, n: 2880, k: 2880}
          - {rows: 4096, n: 2880, k: 2880}

    controls:
      ids-drop-the-fusion:
        of: routed
        expect: bound
        launch: controls/dropped_fusion.py:whenever_routed
      ids-drop-a-small-bias: # about 1% of an output, which a fixed tolerance lets through
        of: routed
        expect: bound
        launch: controls/dropped_fusion.py:whenever_ungated
        inputs: {<<: *fusion-inputs, bias: "f32[experts, n] = uniform(-0.02, 0.02)"}
      every-token-reads-the-first-ids:
        of: routed
        expect: bound
        replace: {"ids ? ids[pair] : 0": "ids ? ids[pair % slots] : 0"}

  moe-prefill:
    kernels:
      matmul-then-swiglu:
        source: kernels/moe_layer.cu
        launch: kernels/moe_layer.py:gate_up
        reference: references/experts.py:gate_up_swiglu
        inputs:
          x: bf16[rows, k]
          w: nvfp4[experts, 2 * n, k]
          ids: i32[rows, slots] = route(experts)
        outputs:
          y: bf16[rows, slots, n]
        scratch:
          <<: *items-of-128
          projections: bf16[rows, slots, 2 * n]
        shapes:
          - {rows: 100, slots: 2, experts: 5, n: 24, k: 128}
        dims: {<<: *expert-dims, n: {tile: 64, step: 8}}
        served:
          - {<<: *qwen3-up, rows: 1}
          - {<<: *qwen3-up, rows: 512}
          - {<<: *qwen3-up, rows: 4096}
      fused-swiglu:
        like: matmul-then-swiglu
        same_as: matmul-then-swiglu
        scratch: *items-of-128
      scale-then-sum:
        source: kernels/moe_layer.cu
        launch: kernels/moe_layer.py:combine
        reference: references/experts.py:weighted_sum
        inputs:
          h: f32[rows, slots, n]
          weights: &router-weights f32[rows, slots] = uniform(0.01, 1)
        outputs:
          y: f32[rows, n]
        scratch:
          scaled: f32[rows, slots, n]
        shapes:
          - {rows: 100, slots: 8, n: 40}
        dims:
          slots: {}
          n: {tile: 512, step: 4}
        served:
          - {rows: 1, slots: 8, n: 2048}
          - {rows: 4096, slots: 8, n: 2048}
          - {rows: 4096, slots: 6, n: 2688}
      fused-sum:
        like: scale-then-sum
        same_as: scale-then-sum
        scratch: {}
      layer:
        source: kernels/moe_layer.cu
        launch: kernels/moe_layer.py:layer
        reference: references/experts.py:layer
        params: {fuse_sum: false}
        inputs:
          x: bf16[rows, hidden]
          w_gate_up: nvfp4[experts, 2 * inner, hidden]
          w_down: nvfp4[experts, hidden, inner]
          ids: i32[rows, slots] = route(experts)
          weights: *router-weights
        outputs:
          y: f32[rows, hidden]
        scratch:
          <<: &layer-scratch
            <<: *items-of-128
            activated: bf16[rows, slots, inner]
            down: f32[rows, slots, hidden]
          projections: bf16[rows, slots, 2 * inner]
        shapes:
          - {rows: 100, slots: 3, experts: 5, hidden: 128, inner: 64}
        dims:
          rows: {tile: 16}
          slots: {}
          experts: {}
          hidden: {tile: 128, step: 64}
          inner: {tile: 64, step: 64}
        served:
          - {rows: 1, slots: 8, experts: 128, hidden: 2048, inner: 768}
          - {rows: 512, slots: 8, experts: 128, hidden: 2048, inner: 768}
          - {rows: 4096, slots: 8, experts: 128, hidden: 2048, inner: 768}
      fused-layer:
        like: layer
        same_as: layer
        params: {fuse_sum: true}
        scratch: *layer-scratch
      top-k:
        source: kernels/top_k.cu
        reference: references/routing.py:largest
        rule: references/routing.py:lower_id_wins_ties
        inputs:
          logits: f32[rows, experts]
        outputs:
          ids: i32[rows, slots]
        launch:
          entry: top_k<8>
          grid: cdiv(rows, 16)
          block: 128
          args: logits, ids, rows, experts, slots
        require: slots <= experts
        shapes:
          - {rows: 200, slots: 4, experts: 60}
        dims:
          rows: {tile: 16}
          slots: {}
          experts: {tile: 8}
        served:
          - {rows: 1, slots: 8, experts: 128}
          - {rows: 4096, slots: 8, experts: 128}
          - {rows: 4096, slots: 8, experts: 256}
          - {rows: 4096, slots: 4, experts: 32}
      top-k-close-calls: # the same kernel on ties, near-ties and NaN rows
        like: top-k
        inputs:
          logits: f32[rows, experts] = references/routing.py:close_calls

    controls:
      fused-swiglu-skips-a-rounding:
        of: fused-swiglu
        expect: same_as
        replace: {"swiglu(round_to_bf16(gate), round_to_bf16(up))": "swiglu(gate, up)"}
      fused-sum-skips-a-rounding: # left to itself, the compiler makes the product and the sum one fma
        of: fused-sum
        expect: same_as
        replace:
          "sum = added(sum, kWeighted ? scaled(term, weights[pair]) : term);": |
            const float weight = weights[pair];
            sum.x += term.x * weight, sum.y += term.y * weight, sum.z += term.z * weight, sum.w += term.w * weight;
      slots-summed-last-to-first:
        of: fused-sum
        expect: same_as
        replace: {"int slot = 0; slot < slots; ++slot": "int slot = slots - 1; slot >= 0; --slot"}
      slots-summed-by-atomics:
        of: fused-sum
        expect: repeat
        source: controls/atomic_slot_sum.cu
        outputs:
          y: f32[rows, n] = zeros
        launch:
          entry: add_slot
          grid: rows * slots
          block: 32
          args: h, weights, y, slots, n
      router-ranks-the-sigmoid: # the same order on paper; in fp32, near-ties become ties
        of: top-k-close-calls
        expect: bound
        replace:
          "rank_of(logits[row * experts + expert], expert)":
            "rank_of(1.f / (1.f + expf(-logits[row * experts + expert])), expert)"

  gguf-moe-vec:
    kernels:
      quantize-q8_1:
        source: kernels/quantize_q8_1.cu
        reference: references/quantizers.py:q8_1
        rule: references/quantizers.py:divides_in_fp32
        inputs:
          x: f32[rows, k]
        outputs:
          y: q8_1[rows, k]
        launch:
          entry: quantize_q8_1
          grid: cdiv(rows * k // 4, 128)
          block: 128
          args: x, y, rows * k // 4
        shapes:
          - {rows: 40, k: 288}
        dims:
          k: {tile: 512, step: 32}
        served:
          - {rows: 1, k: 2048}
          - {rows: 4096, k: 2048}
          - {rows: 4096, k: 7168}
      quantize-q8_1-halves: # the same kernel on rounding ties
        like: quantize-q8_1
        rule: references/quantizers.py:halves_round_away_from_zero
        inputs:
          x: f32[rows, k] = references/quantizers.py:halves
        served: []
      q4_0:
        source: kernels/routed_matvec.cu
        launch: kernels/matvec.py:routed
        reference: references/experts.py:matmul
        params: {block: Q4_0}
        inputs:
          x: q8_1[rows, k]
          w: q4_0[experts, n, k]
          ids: *ids
        outputs:
          y: f32[rows, slots, n]
        shapes:
          - {rows: 40, slots: 2, experts: 5, n: 6, k: 512}
        dims: *matvec-dims
        over_cap:
          - {rows: 12288, slots: 6, experts: 8, n: 2, k: 256}
          - {rows: 16384, slots: 6, experts: 8, n: 2, k: 256}
          - {rows: 65536, slots: 1, experts: 8, n: 2, k: 256} # a down projection: top-1, and one row past the cut
        served:
          - {<<: *qwen3-up, rows: 1}
          - {<<: *qwen3-up, rows: 16}
          - {<<: *qwen3-up, rows: 4096}
          - {<<: *qwen3-up, rows: 12288, slots: 6}
          - {<<: *qwen3-down, rows: 98304, slots: 1}
      q8_0:
        like: q4_0
        params: {block: Q8_0}
        inputs:
          x: q8_1[rows, k]
          w: q8_0[experts, n, k]
          ids: *ids
      q4_k:
        like: q4_0
        params: {block: Q4_K}
        inputs:
          x: q8_1[rows, k]
          w: q4_k[experts, n, k]
          ids: *ids
        dims: {<<: *matvec-dims, k: {tile: 256, step: 256}}
      q6_k:
        like: q4_k
        params: {block: Q6_K}
        inputs:
          x: q8_1[rows, k]
          w: q6_k[experts, n, k]
          ids: *ids

    controls:
      halves-round-to-even:
        of: quantize-q8_1-halves
        expect: bound
        replace: {"roundf(": "rintf("}
      z-offset-ignored: # every launch succeeds, and only the bytes tell
        of: q4_0
        expect: over_cap
        replace: {"first_pair + blockIdx.z": "blockIdx.z"}
      grid-z-not-cut:
        of: q4_0
        expect: over_cap
        by: launch
        launch:
          entry: routed_matvec<Q4_0>
          grid: cdiv(n, 4), 1, rows * slots
          block: 8, 4
          args: x, w, ids, y, n, k, slots, 0
      output-offset-in-32-bits:
        of: q4_0
        expect: wide
        by: crash
        replace: {"y[pair * n + column]": "y[int(pair * n + column)]"}

  attention:
    kernels:
      write:
        source: kernels/kv_write.cu
        reference: references/attention.py:write_kv
        inputs:
          new_k: &new-tokens bf16[rows, queries, kv_heads, d]
          new_v: *new-tokens
          <<: &bf16-cache
            k: bf16[rows, context, kv_heads, d]
            v: bf16[rows, context, kv_heads, d]
        outputs: *bf16-cache
        ragged: &lengths {queries: q_lens, context: kv_lens}
        require: queries <= context
        layout:
          new_k: &end-to-end {packed: starts}
          new_v: *end-to-end
          k: &paged {paged: table, page: 16}
          v: *paged
        launch: &write
          entry: write_kv<bf16>
          grid: rows * queries
          block: 32
          args: new_k, new_v, k, v, None, None, starts, kv_lens, table, table.shape[1], queries, kv_heads, d
        shapes:
          - {rows: 4, queries: 3, context: 36, kv_heads: 2, d: 16}
        dims:
          queries: {}
          context: {}
          kv_heads: {}
          d: {tile: 128, step: 8}
        over_cap:
          - {rows: 65537, queries: 1, context: 1, kv_heads: 1, d: 8}
        served:
          - {rows: 8, queries: 512, context: 2048, kv_heads: 16, d: 128}
      write-fp8:
        like: write
        inputs:
          new_k: *new-tokens
          new_v: *new-tokens
          <<:
            - &fp8-cache
              k: e4m3[rows, context, kv_heads, d]
              v: e4m3[rows, context, kv_heads, d]
            - &cache-scales
              k_scales: f32[kv_heads] = uniform(0.3, 1.5)
              v_scales: f32[kv_heads] = uniform(0.3, 1.5)
        outputs: *fp8-cache
        launch:
          <<: *write
          entry: write_kv<e4m3>
          args: new_k, new_v, k, v, k_scales, v_scales, starts, kv_lens, table, table.shape[1], queries, kv_heads, d
        dims:
          d: {tile: 128, step: 8}
      # `tile` and `split` count keys. They are small in `shapes`, so that short contexts cross them.
      prefill:
        source: kernels/attention.cu
        launch: kernels/attention.py:attend
        reference: references/attention.py:causal
        inputs:
          q: &queries bf16[rows, queries, kv_heads * group, d]
          <<: *bf16-cache
        outputs:
          o: *queries
        ragged: *lengths
        require: queries <= context
        layout: {q: *end-to-end, o: *end-to-end, k: *paged, v: *paged}
        chunks: {along: queries, context: context}
        shapes:
          - {<<: &small-heads {kv_heads: 2, group: 3, d: 32, tile: 32, split: 64}, rows: 3, queries: 23, context: 140}
        dims: &prefill-dims
          queries: {}
          context: {tile: 32}
          group: {max: 8} # a sequence's rows then fill three blocks
        over_cap:
          - {rows: 65537, queries: 1, context: 1, kv_heads: 1, group: 1, d: 16, tile: 16, split: 16}
        served:
          - {<<: &qwen3-heads {kv_heads: 4, group: 8, d: 128, tile: 64, split: 256}, rows: 3, queries: 200, context: 1200}
      decode:
        like: prefill
        same_as: prefill
        scratch: &split-results
          results: f32[rows, kv_heads * group, cdiv(context, split), 2 + d]
        chunks: null
        shapes:
          - {<<: *small-heads, rows: 3, queries: 1, context: 140}
        dims:
          queries: {max: 1}
          context: {tile: 32, max: 8192}
          group: {tile: 16, max: 32}
        served:
          - {<<: *qwen3-heads, rows: 16, queries: 1, context: 4096}
      windowed: # with every option. Single tokens go to decode, so `chunks` compares the two forms
        like: prefill
        params: {window: 40, softcap: 20.0}
        inputs:
          q: *queries
          <<: *bf16-cache
          sinks: &sinks f32[kv_heads * group]
        scratch: *split-results
        dims:
          <<: *prefill-dims
          rows: {max: 64} # large batches are slow to emulate, and the two above try them
          tile: {step: 16, max: 32} # 16 differs from d, and leaves threads with no key to copy
        over_cap: null
        served:
          - {kv_heads: 8, group: 8, d: 64, tile: 32, split: 256, rows: 3, queries: 200, context: 1200} # gpt-oss-20b
      fp8-windowed:
        like: windowed
        inputs:
          q: *queries
          <<: [*fp8-cache, *cache-scales]
          sinks: *sinks

    controls:
      long-context-loses-a-key:
        of: decode
        expect: bound
        replace: {"(index + 1) * call.split_keys}": "(index + 1) * call.split_keys - (index == 100)}"}
      window-keeps-one-key-too-many:
        of: fp8-windowed
        expect: bound
        replace: {"max(end - call.window, 0)": "max(end - call.window - 1, 0)"}
      scores-summed-in-bf16:
        of: decode
        expect: exact
        replace: {"float factor = scale;": "float factor = scale; scores.for_each([](float& s, int, int) { s = round_to_bf16(s); });"}
      fp8-does-not-saturate:
        of: write-fp8
        expect: extremes
        replace: {"__NV_SATFINITE": "__NV_NOSAT"}
      masked-values-multiplied-by-zero:
        of: prefill
        expect: nonfinite
        replace: {"values.is_finite()": "true"}
      tile-read-with-no-barrier:
        of: prefill
        expect: race
        replace: {"__syncthreads();": ""}
      spare-blocks-write-the-last-key:
        of: write
        expect: repeat
        replace:
          "if (token >= end) return;": "if (token >= starts[gridDim.x / most_tokens]) return;"
          "(end - token)": "max(end - token, 1)"
      large-batches-split-less: # they fill the GPU as they are
        of: decode
        expect: rows
        replace: {"group, split, window))": "group, split if rows < 8 else 4 * split, window))"}
      next-page-taken-to-be-adjacent:
        of: write
        expect: permute
        replace: {"table_width + key / kPageKeys]": "table_width + key / kPageKeys / 2 * 2] ^ key / kPageKeys % 2"}
      splits-merged-last-to-first:
        of: decode
        expect: same_as
        replace:
          "results[vector * splits + split];": "results[vector * splits + cdiv(keys.end, call.split_keys) - 1 - split];"
      tiles-start-at-the-window: # at its first page, which saves work
        of: fp8-windowed
        expect: chunks
        replace: {"wanted.first / kTileKeys * kTileKeys": "wanted.first / kPageKeys * kPageKeys"}
      write-copies-a-piece-too-many:
        of: write
        expect: guards
        replace: {"i < width;": "i <= width;"}
      write-clears-its-source:
        of: write
        expect: inputs
        replace: {"scale_of_head(v_scales, i / dim));": "1.f); const_cast<bf16*>(new_v)[from + i] = 0.f;"}
      merge-reads-spare-splits:
        of: decode
        expect: written
        replace: {"split < cdiv(keys.end, call.split_keys)": "split < splits"}
      sequences-on-grid-y:
        of: write
        expect: over_cap
        by: launch
        replace: {"sequence = blockIdx.x / most_tokens;": "sequence = blockIdx.y;"}
        launch: {<<: *write, grid: "queries, rows"}
      page-offset-in-32-bits:
        of: write
        expect: wide
        by: crash
        replace: {"size_t(page) * (kPageKeys * key_size)": "int(page * kPageKeys * key_size)"}
      a-thread-for-each-element:
        of: write
        expect: limits
        launch: {<<: *write, block: kv_heads * d}

  scan:
    kernels:
      causal-conv:
        source: kernels/causal_conv.cu
        launch: kernels/scans.py:causal_conv
        reference: references/scans.py:causal_conv
        inputs:
          x: &steps bf16[rows, steps, channels]
          w: bf16[4, channels]
          bias: bf16[channels] = uniform(-2, 2)
          state: &kept-inputs bf16[rows, 3, channels]
        outputs:
          y: *steps
          state: *kept-inputs
        ragged: {steps: lens}
        layout: {x: *end-to-end, y: *end-to-end}
        chunks: &carried-state {along: steps, state: state}
        shapes:
          - {rows: 4, steps: 20, channels: 20}
        dims:
          steps: {tile: 8}
          channels: {tile: 64}
        over_cap:
          - {rows: 65537, steps: 2, channels: 1}
        served:
          - {rows: 4, steps: 512, channels: 5120} # Mamba-2.8B
          - {rows: 16, steps: 1, channels: 5120}
      selective-scan:
        source: kernels/selective_scan.cu
        launch: kernels/scans.py:selective_scan
        reference: references/scans.py:selective_scan
        inputs:
          x: *steps
          dt: bf16[rows, steps, channels] = uniform(0.001, 0.5)
          a: f32[channels, 16] = uniform(-4, -0.05)
          b: f32[rows, steps, 16]
          c: f32[rows, steps, 16]
          skip_weight: f32[channels] = uniform(-2, 2)
          state: &states f32[rows, channels, 16]
        outputs:
          y: *steps
          state: *states
        ragged: {steps: lens}
        layout: {x: *end-to-end, dt: *end-to-end, b: *end-to-end, c: *end-to-end, y: *end-to-end}
        chunks: *carried-state
        shapes:
          - {rows: 4, steps: 36, channels: 10}
        dims:
          steps: {tile: 32}
          channels: {tile: 16}
        over_cap:
          - {rows: 65537, steps: 2, channels: 1}
        served:
          - {rows: 2, steps: 100, channels: 5120}
          - {rows: 16, steps: 1, channels: 5120}

    controls:
      step-reads-the-first-sequences-b:
        of: selective-scan
        expect: bound
        replace: {"call.b[piece]": "call.b[scan.part]"}
      sums-in-bf16:
        of: causal-conv
        expect: exact
        replace: {"sum = fmaf(taps[i], kept[i], sum);": "sum = round_to_bf16(fmaf(taps[i], kept[i], sum));"}
      sigmoid-overflows:
        of: causal-conv
        expect: extremes
        replace: {"times_sigmoid(sum, sum)": "sum * (expf(sum) / (1.f + expf(sum)))"}
      silu-clamped-by-fmaxf:
        of: causal-conv
        expect: nonfinite
        replace: {"keep(input);": "keep(input), sum = fmaxf(sum, -200.f);"}
      tile-refilled-with-no-barrier:
        of: selective-scan
        expect: race
        replace: {"__syncthreads();  // all have": "// all have"}
      last-tile-writes-the-state:
        of: causal-conv
        expect: repeat
        replace: {"if (tile == 0) {": "if (first + kTileSteps >= end) {"}
      large-batches-take-a-faster-exp:
        of: selective-scan
        expect: rows
        replace: {"expf(__fmul_rn(dt, a))": "gridDim.x < 8 ? expf(__fmul_rn(dt, a)) : __expf(dt * a)"}
      window-reaches-the-sequence-before:
        of: causal-conv
        expect: permute
        replace: {"tile == 0 ? own_state": "first < kKept ? own_state"}
      state-saved-in-bf16:
        of: selective-scan
        expect: chunks
        replace: {"state() = h;": "state() = {round_to_bf16(h.x), round_to_bf16(h.y), round_to_bf16(h.z), round_to_bf16(h.w)};"}
      short-chunk-clears-the-state:
        of: causal-conv
        expect: chunks
        replace: {"ChannelFilter ahead = filter;": "ChannelFilter ahead = filter; for (bf16& x : ahead.kept) x = 0.f;"}
      one-channel-too-many:
        of: causal-conv
        expect: guards
        replace: {"|| channel >= channels": "|| channel > channels"}
      scan-scales-x-in-place:
        of: selective-scan
        expect: inputs
        replace: {"call.y[at] = fmaf": "const_cast<bf16*>(call.x)[at] = drive, call.y[at] = fmaf"}
      last-step-of-a-tile-not-stored:
        of: causal-conv
        expect: written
        replace: {"min(first + kTileSteps, end)": "min(first + kTileSteps - 1, end)"}
      sequences-on-grid-y:
        of: causal-conv
        expect: over_cap
        by: launch
        replace:
          "sequence = blockIdx.x / tiles;": "sequence = blockIdx.y;"
          "tiles, channel = blockIdx.y": "tiles, channel = blockIdx.z"
        launch: &conv-on-three-axes
          entry: convolve_sequences<8>
          grid: cdiv(steps, 8), rows, cdiv(channels, 64)
          block: 64
          args: x, w, bias, state, y, starts, cdiv(steps, 8), channels
      token-offset-in-32-bits:
        of: causal-conv
        expect: wide
        by: crash
        replace: {"return token * channels + channel;": "return int(token * channels + channel);"}
      a-block-for-all-channels:
        of: causal-conv
        expect: limits
        launch: {<<: *conv-on-three-axes, grid: "rows * cdiv(steps, 8)", block: channels}

# Mutants that are no bugs, for `kernelgate mutate`.
equivalent:
  - file: kernels/bf16_experts.cu
    reason: how far ahead the loads run changes only the speed
    replace: {"kChunksAhead = 2": "kChunksAhead = 1"}
  - file: kernels/decode_form.cuh
    reason: the extra pass of the loop is stopped by the test inside it
    replace:
      "first < chunks": "first <= chunks"
      "tile < kTiles; ++tile) {\n#pragma": "tile <= kTiles; ++tile) {\n#pragma"
  - file: kernels/decode_form.cuh
    reason: &idle-work the test only saves work, whose sums are never stored
    replace:
      "item.count <= kQuads": "item.count < kQuads"
      "(line) >= matmul.lines()": "(line) > matmul.lines()"
      "(is_past_matrix)": "(false)"
      "!has_pair": "false"
      "multiply<1>": "multiply<2>"
  - file: kernels/decode_form.cuh
    reason: the sums of the places past the count are never stored, whichever row they read
    replace:
      "row < item.count ? row : 0":
        ["tile < item.count ? row : 0", "row <= item.count ? row : 0", "row < item.count ? row : 1"]
  - file: kernels/decode_form.cuh
    reason: the extra stage is never used
    replace: {"stages[2]": "stages[3]"}
  - file: kernels/e2m1_lookup.cuh
    reason: y is 0, and a shuffle by 0 gives a lane its own value
    replace: {"__shfl_xor_sync": "__shfl_up_sync", "+ threadIdx.y": ["- threadIdx.y", "+ blockIdx.y"]}
  - file: kernels/nvfp4_reader.cuh
    reason: a prefetch changes only the speed
    replace:
      'asm volatile("prefetch.global.L2 [%0];" : : "l"(from))': ""
      "+ 2 * lane_in_quad()":
        ["- 2 * lane_in_quad()", "+ 1 * lane_in_quad()", "+ 3 * lane_in_quad()", "+ 2 + lane_in_quad()"]
      "ahead < chunks_left": ["true", "ahead + 1 < chunks_left", "ahead <= chunks_left"]
      "prefetch_to_l2(row.codes - lane_in_quad() + 2 * ahead)": ""
      "- lane_in_quad()": "+ lane_in_quad()"
      "+ 2 * ahead": ["- 2 * ahead", "+ 1 * ahead", "+ 3 * ahead", "+ 2 + ahead"]
      "chunk % (2 * kRoundChunks) == 0": "true"
      "chunk % (": ["i % (", "chunk / ("]
      "(2 * kRoundChunks)": ["(1 * kRoundChunks)", "(3 * kRoundChunks)", "(2 + kRoundChunks)"]
      "== 0) prefetch_codes(row)": ["!= 0) prefetch_codes(row)", "== 1) prefetch_codes(row)", "== 0)"]
  - file: kernels/prompt_form.cuh
    reason: *idle-work
    replace:
      "block_line + warp_line < matmul.lines()":
        ["block_line + warp_line <= matmul.lines()", "block_line - warp_line < matmul.lines()"]
      "? count : 0, 0)": ["? count : 1, 0)", "? count : 0, 1)"]
      "(tile + 1) * kQuads >=":
        ["(tile + 1) * kQuads >", "(tile - 1) * kQuads >=", "(tile + 0) * kQuads >=", "(tile + 1) + kQuads >="]
      "(tile + 1) % kTilesAtOnce == 0 && (tile + 1) * kQuads >= warp_pairs": "false"
      "first >= count": ["first > count", "false"]
  - file: kernels/prompt_form.cuh
    reason: after which tiles the loop may stop early changes only the speed
    replace:
      "(tile + 1) % kTilesAtOnce": ["(chunk + 1) % kTilesAtOnce", "(tile + 0) % kTilesAtOnce", "(tile + 2) % kTilesAtOnce"]
      "% kTilesAtOnce == 0": ["% kTilesAtOnce != 0", "% kTilesAtOnce == 1", "/ kTilesAtOnce == 0"]
  - file: kernels/prompt_form.cuh
    reason: the extra pass of the loop is stopped by the test inside it
    replace: {"first < kItemSize": "first <= kItemSize"}
  - file: kernels/prompt_form.cuh
    reason: store() makes the same test
    replace:
      "block_line + own_line >= matmul.lines()":
        ["block_line + own_line > matmul.lines()", "block_line - own_line >= matmul.lines()", "false"]
  - file: kernels/prompt_form.cuh
    reason: how far ahead the tiles are loaded changes only the speed
    replace: {"kTilesAtOnce = 2": ["kTilesAtOnce = 1", "kTilesAtOnce = 3"]}
  - file: kernels/prompt_form.cuh
    reason: &registers it only steers the compiler's use of registers
    replace: {"kLeastBlocks = 1": ["kLeastBlocks = 0", "kLeastBlocks = 2"]}
  - file: kernels/decode_form.cuh
    reason: *registers
    replace: {"kLeastBlocks = 4": ["kLeastBlocks = 3", "kLeastBlocks = 5"]}
  - file: kernels/routed_matmul.cuh
    sets: [bf16-experts]
    reason: with no gate and an even height, an extra line is a row of the lower half, and stores the same bytes
    replace: {"line >= lines()": ["line > lines()", "false"]}
  - file: kernels/routed_matmul.cuh
    sets: [moe-prefill]
    reason: this set runs only the prompt form, which makes the same test first
    replace: {"line >= lines()": "line > lines()"}
  - file: kernels/routed_matmul.cuh
    sets: [bf16-experts, moe-prefill]
    reason: these sets' heights are even, so the test always holds; the other sets try odd ones
    replace: {"line + lines() < n": ["true", "line - lines() < n", "line + lines() <= n"]}
  - file: kernels/prompt_form.cuh
    sets: [bf16-experts, moe-prefill]
    reason: these sets' lines come in fours, so no warp has only one; the other sets try that
    replace: {"block_line + warp_line < matmul.lines()": "block_line + warp_line + 1 < matmul.lines()"}
  - file: kernels/prompt_form.cuh
    sets: [moe-prefill]
    reason: this set's launcher never skips an expert; the other sets do
    replace: {"item.expert == skip": "false"}
  - file: kernels/routing_plan.cuh
    sets: [moe-prefill]
    reason: the prompt form neither reads nor stores a row past the count; the other sets' decode form reads one
    replace: {"min(place, count - 1)": ["min(place, count + 1)", "min(place, count - 0)"]}
  - file: kernels/prompt_form.cuh
    reason: the extra element is never used
    replace: {"sums[kTiles][2]": "sums[kTiles][3]"}
  - file: kernels/routing_plan.cuh
    reason: any threads may store the zero, as long as one does
    replace: {"thread == 0": ["thread == 1", "thread != 0", "true"]}
  - file: kernels/arithmetic.cuh
    reason: at the limit both branches give the same value, and a zero is squared before its sign could show
    replace: {"value < low": "value <= low", "value > high": "value >= high"}
  - file: kernels/narrow_floats.cuh
    reason: the sign of a zero weight is lost in the tensor core's sum
    replace: {"0x80008000": "0x80000000"}
  - file: kernels/narrow_floats.cuh
    reason: the selector never picks a byte of that operand
    replace: {"pick_bytes(0, (codes": "pick_bytes(1, (codes"}
  - file: kernels/gguf_blocks.cuh
    reason: j is group % 4, and this branch has group < 4
    replace: {"? scales[j] & 63": "? scales[group] & 63", "? mins[j] & 63": "? mins[group] & 63"}
  - file: kernels/quantize_q8_1.cu
    reason: every lane of the group holds the same header, and stores the same bytes
    replace:
      "index % kGroupWords == 0":
        ["true", "index % kGroupWords != 0", "index % kGroupWords == 1", "words % kGroupWords == 0"]
  - file: kernels/quantize_q8_1.cu
    reason: the least subnormal, divided by 127, is zero too
    replace: {"largest = 0": "largest = 1"}
  - file: kernels/fused_matvec.cu
    reason: &same-bytes every lane of the warp holds the same sum, and stores the same bytes
    replace: {"threadIdx.x == 0": ["threadIdx.x != 0", "threadIdx.x == 1"]}
  - file: kernels/routed_matvec.cu
    reason: *same-bytes
    replace: {"threadIdx.x == 0": ["threadIdx.x != 0", "threadIdx.x == 1"]}
  - file: kernels/gguf_blocks.cuh
    reason: for a scale code of 2 both branches give the same bits
    replace: {"e < 2 ?": ["e <= 2 ?", "e < 3 ?"]}
  - file: kernels/routing_plan.cuh
    sets: [moe-prefill]
    reason: this set's ids are never negative; the other sets try that
    replace: {"expert < 0": ["false", "expert + 1 < 0"]}
  - file: kernels/top_k.cu
    reason: every logit's rank is far above 1 and below the top two, and the two zeros have the same rank either way
    replace: {"? 0 :": "? 1 :", "~Rank(0)": "~Rank(1)", "best = 0": "best = 1", "logit < 0.f": "logit <= 0.f"}
  - file: kernels/top_k.cu
    reason: every lane of the group holds the same rank, and stores the same bytes
    replace: {"lane == 0": ["lane != 0", "lane == 1"]}
  - file: kernels/causal_conv.cu
    reason: a tile that starts at the end reads three of its own sequence's inputs, and stores nothing
    replace: {"first >= end": "first > end"}
  - file: kernels/selective_scan.cu
    reason: every lane of the channel holds the same sum, and stores the same bytes
    replace: {"part == 0": ["part != 0", "part == 1"]}
  - file: kernels/selective_scan.cu
    reason: a lane past the last channel stores nothing, and shuffles only with others like it
    replace: {"if (is_live) h": "if (true) h"}
  - file: kernels/selective_scan.cu
    reason: the extra pass of the loop has no steps
    replace: {"first < end": "first <= end"}
  - file: kernels/selective_scan.cu
    reason: &shorter-stride with a shorter stride several threads copy each piece, and store the same bytes
    replace: {"i += blockDim.x": "i += blockDim.y"}
  - file: kernels/kv_write.cu
    reason: *shorter-stride
    replace: {"blockDim.x * kPieceElements": ["blockDim.y * kPieceElements", "blockDim.x + kPieceElements"]}
  - file: kernels/kv_write.cu
    reason: both sides are multiples of 8
    replace: {"i < width": "i + 1 < width"}
  - file: kernels/arithmetic.cuh
    reason: every lane holds the same value
    replace: {"kWholeWarp, value, 0)": "kWholeWarp, value, 1)"}
  - file: kernels/attention_decode.cuh
    reason: a sequence has one token here, so all its rows see the same keys
    replace: {"seen_by(0).within": "seen_by(1).within", "seen_by(0);": "seen_by(1);"}
  - file: kernels/attention_decode.cuh
    reason: every lane of the quad holds the same softmax, and stores the same bytes
    replace: {"lane_in_quad() == 0": ["true", "lane_in_quad() != 0", "lane_in_quad() == 1"]}
  - file: kernels/attention_decode.cuh
    reason: &empty-split an empty split reads no key, and the merge never reads its result
    replace: {"keys.is_empty()": "false"}
  - file: kernels/paged_cache.cuh
    reason: *empty-split
    replace: {"first >= end": "first > end"}
  - file: kernels/attention_prefill.cuh
    reason: *idle-work
    replace: {"block_row >= rows.count()": ["block_row > rows.count()", "false"]}
  - file: kernels/attention_split.cuh
    reason: *idle-work
    replace:
      "first_row < rows.count()": "first_row <= rows.count()"
      "if (has_rows)": "if (true)"
      "if (!has_rows)": "if (false)"
      "row < min(": ["row <= min(", "row < max("]
  - file: kernels/attention_prefill.cuh
    reason: merging an empty split multiplies by 1 and adds 0
    replace: {"split_keys < keys.end": "split_keys <= keys.end"}
  - file: kernels/attention_rows.cuh
    reason: the block takes in a key or two more, which each of its rows masks
    replace: {"rows - 1).end": ["rows + 1).end", "rows - 0).end"]}
  - file: kernels/attention_rows.cuh
    reason: &needless-mask a mask is applied to a tile of which it hides nothing
    replace: {"rows - 1).first": ["rows + 1).first", "rows - 0).first"]}
  - file: kernels/attention_split.cuh
    reason: *needless-mask
    replace:
      "first_key < seen_by_all": "first_key <= seen_by_all"
      "next_key > seen_by_all": "next_key >= seen_by_all"
      "if (is_masked)": "if (true)"
  - file: kernels/attention_split.cuh
    reason: &slow-way more tiles take the slow way, which gives the same bits
    replace: {"kOneToken || !is_masked ||": ["kOneToken && !is_masked ||", "kOneToken || !is_masked &&"]}
  - file: kernels/key_tiles.cuh
    reason: *slow-way
    replace: {"carries & 0x80008000": "carries | 0x80008000"}
  - file: kernels/attention_split.cuh
    reason: a masked value keeps only its lowest bit, so it is finite, and its weight is 0
    replace: {"0xffff : 0)": "0xffff : 1)", "0xffff0000 : 0)": "0xffff0000 : 1)"}
  - file: kernels/key_tiles.cuh
    reason: only the sign bits are tested
    replace: {"carries = 0": "carries = 1"}
  - file: kernels/key_tiles.cuh
    reason: where a round is one page, both branches give 0
    replace: {"kRoundKeys > kPageKeys": "kRoundKeys >= kPageKeys"}
