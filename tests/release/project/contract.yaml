# Every field, type and kind of values of release 0.1.0.
version: 1
targets: [sm_80, sm_90]

x-scale: &scale
  source: scale.cu
  defines: {BARE: null, TRUTH: true, NUMBER: 3, INDEX: int}
  flags: -DFROM_FLAGS=7 --pre-include prelude.h
  include: include
  reference: reference.py:scale
  rule: reference.py:keeps_zeros
  inputs:
    x: f32[rows, n]
    w: f32[n] = normal(1, 0.5)
    bias: f32[n] = uniform(-1, 1)
  outputs:
    y: f32[rows, n]
  scratch:
    staged: f32[n] = zeros
  params: {gain: [2.0, 5e-1], use_bias: [false, true], threads: 4, mode: plain}
  require: ["gain > 1 or use_bias", "mode == 'plain'"]
  setup: {entry: stage, grid: 1, block: 4, args: "w, staged, n"}
  launch:
    entry: ops::scale<{threads}>
    grid: max(rows, 1), 1, 1
    block: [threads]
    shared: 4 * min(threads, 32)
    args: x, staged, bias if use_bias else None, y, struct(i64(x_stride), n, f32(gain)), used
  shapes:
    - {rows: 3, n: 6}
  served:
    - {rows: 4096, n: 64}
  over_cap:
    - {rows: 65537, n: 2}
  dims:
    rows: {min: 0}
    n: {tile: 4, step: 2, min: 2, max: 64}
  live: used
  layout:
    x: {stride: x_stride, align: 4}
    y: {overlaps: x}
  streams: [side, graph, concurrent]
  subnormals: kept

x-routed: &routed
  source: routed.cu
  flags: [--fmad=false]
  reference: reference.py:routed
  inputs:
    x: f32[rows, k]
    w: f32[experts, n, k]
    ids: i32[rows, slots] = route(experts, duplicates=true, ignored=true)
  outputs:
    y: f32[rows, slots, n]
  launch:
    - entry: routed
      grid: rows * slots
      block: 1
      args: [x, w, ids, y, slots, experts, n, k, 0, skip, 0]
  skip: ids
  shapes:
    - {rows: 3, slots: 2, experts: 3, n: 2, k: 4}
  assume: {sum_bits: 13, tanh: approx}
  waive: {over_cap: it is slow}

x-loose: &loose
  arrays: numpy
  launch: on_host.py:negate
  reference: reference.py:negate
  inputs: {x: "f32[2, n]"}
  outputs: {y: "f32[2, n]"}
  shapes: [{n: 3}]
  tolerance: {atol: 1e-6, rtol: 1e-6}
  waive: &slow {extremes: it is slow, nonfinite: it is slow}

sets:
  fields:
    kernels:
      scale: *scale
      scale-from-python:
        like: scale
        same_as: scale
        include: [include]
        setup: launchers.py:stage
        launch: launchers.py:scale
        params: {gain: 2.0, use_bias: true}
        require: n > 0
        rule: null
        streams: null
        served: null
        subnormals: flushable
        waive: &brief {<<: *slow, rows: it is slow, over_cap: it is slow}
      routed: *routed
      routed-shard:
        like: fields/routed
        reference: reference.py:shard
        params: {first: 3, total: 9}
        inputs:
          x: f32[rows, k]
          w: f32[experts, n, k]
          ids: i32[rows, slots] = route(experts, unrouted=true, first=first, total=total)
        launch: {entry: routed, grid: rows * slots, block: 1, args: "x, w, ids, y, slots, experts, n, k, first, skip, 1"}
        assume: null
        waive: *brief
      in-place:
        source: twice.ptx
        rule: reference.py:doubled
        inputs: {x: "f32[rows, 1]"}
        outputs: {x: "f32[rows, 1]"}
        launch: {entry: twice, grid: "1, rows", block: 1, args: x}
        shapes: [{rows: 2}]
        known: {over_cap: its rows are on grid y}
      within-tolerance: *loose
      within-ulps: {like: within-tolerance, tolerance: {ulp: 1}}
    controls:
      other-bits:
        <<: *scale
        of: scale-from-python
        same_as: scale
        replace: {"sizes.gain);": "sizes.gain * 1.0000001f);"}
        expect: same_as
      ignores-skip:
        <<: *routed
        of: routed
        replace: {"ids[pair] == skip": 0}
        expect: skip
      keeps-the-sign:
        <<: *loose
        of: within-ulps
        like: within-tolerance
        launch: on_host.py:copy
        known: {rows: a control may carry this field}
        expect: bound
      traps: {of: routed, replace: {"float sum = 0;": "float sum = 0; __trap();"}, expect: bound, by: crash}
      too-many-threads:
        of: in-place
        launch: {entry: twice, grid: 1, block: 2048, args: x}
        expect: bound
        by: launch
      narrow-offset: {of: routed, replace: {"size_t pair": "int pair"}, expect: wide, by: timeout}

  types:
    kernels:
      plain:
        arrays: numpy
        launch: on_host.py:plain
        reference: reference.py:joined
        inputs:
          f32: f32[n]
          f16: f16[n]
          bf16: bf16[n]
          e4m3: e4m3[n]
          e5m2: e5m2[n]
          i8: i8[n]
          u8: u8[n]
          i32: i32[n] = integers(-9, 9)
          i64: i64[n] = integers(0, n)
          upper: BF16[n] = zeros
          long: bfloat16[n] = reference.py:ramp
          alias: half[n] = uniform(0, 1)
        outputs: {y: "f32[12 * n]"}
        shapes: [{n: 4}]
        waive: *slow
      blocks:
        arrays: numpy
        launch: on_host.py:blocks
        reference: reference.py:from_fields
        inputs:
          q4_0: q4_0[1, k]
          q8_0: q8_0[1, k]
          q8_1: q8_1[1, k]
          q4_k: q4_k[1, k]
          q6_k: q6_k[1, k]
          gguf_mxfp4: gguf_mxfp4[1, k]
          mxfp4: mxfp4[1, k]
          nvfp4: nvfp4[1, k]
          fp8_block: fp8_block[1, k]
        outputs: {a: &row "f32[1, k]", b: *row, c: *row, d: *row, e: *row, f: *row, g: *row, h: *row, i: *row,
                  sums: "f32[1, cdiv(k, 32)]"}
        shapes: [{k: 256}]
        waive: *slow
      borrowed:
        arrays: numpy
        launch: on_host.py:borrowed
        reference: reference.py:joined
        inputs:
          q4_1: q4_1[1, k]
          q5_0: q5_0[1, k]
          q5_1: q5_1[1, k]
          q2_k: q2_k[1, k]
          q3_k: q3_k[1, k]
          q5_k: q5_k[1, k]
          iq1_s: iq1_s[1, k]
          iq1_m: iq1_m[1, k]
          iq2_xxs: iq2_xxs[1, k]
          iq2_xs: iq2_xs[1, k]
          iq2_s: iq2_s[1, k]
          iq3_xxs: iq3_xxs[1, k]
          iq3_s: iq3_s[1, k]
          iq4_nl: iq4_nl[1, k]
          iq4_xs: iq4_xs[1, k]
          tq1_0: tq1_0[1, k]
          tq2_0: tq2_0[1, k]
          gguf_nvfp4: gguf_nvfp4[1, k]
        outputs: {y: "f32[1, 18 * k]"}
        shapes: [{k: 256}]
        waive: *slow
      stored:
        arrays: numpy
        launch: on_host.py:stored
        reference: reference.py:joined
        inputs:
          npy: f32[2, k] = weights/w.npy
          tensor: f16[2, k] = weights/model.safetensors:dense.weight
          stacked: f32[2, k] = weights/model.safetensors.index.json:experts.{expert}.bias
          blocks: q8_0[2, k] = weights/model.gguf:blk.0.weight
        outputs: {y: "f32[2, 4 * k]"}
        shapes: [{k: 32}]
      functions:
        arrays: numpy
        launch: on_host.py:functions
        reference: reference.py:functions
        inputs: {x: "f32[2, n] = uniform(-2, 2)"}
        outputs: {a: "f16[2, n]", b: "f16[2, n]", c: "f32[2, n]", ids: "i32[2, slots]"}
        shapes: [{n: 5, slots: 2}]

  # Every other verdict. Only failures show case ids, and the first of them is the stored reproducer.
  faulty:
    kernels:
      sound:
        like: fields/scale-from-python
        same_as: null
        waive: {<<: *brief, permute: it is slow}
      drops-a-weight:
        like: sound
        same_as: sound
        defines: {BARE: null, TRUTH: true, NUMBER: 3, INDEX: int, STOP: 5}
        waive: {over_cap: it is slow, rows: it is slow, permute: it is slow}
      skips-nothing:
        like: fields/routed
        launch: {entry: routed, grid: rows * slots, block: 1, args: "x, w, ids, y, slots, experts, n, k, 0, -1, 0"}
        waive: *brief
      too-long: {like: fields/in-place, served: [{rows: 70000}]}
      idle-option: {like: fields/within-tolerance, params: {fast: [false, true]}}
      needs-a-gpu: {like: fields/within-tolerance, arrays: cupy}
    controls:
      no-bug: {of: too-long, launch: {entry: twice, grid: "1, rows, 1", block: 1, args: x}, expect: bound}

  mutated:
    kernels:
      negate:
        source: negate.cu
        reference: reference.py:negate
        inputs: {x: "f32[rows, n]"}
        outputs: {y: "f32[rows, n]"}
        launch: {entry: negate, grid: rows, block: 1, args: "x, y, n"}
        shapes: [{rows: 2, n: 3}]
        dims: {n: {}}
        waive: *brief

equivalent:
  - file: negate.cu
    reason: no call is that long
    replace: {"const size_t row": ["const int row"]}
    sets: [mutated]
