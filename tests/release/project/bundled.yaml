# Apart from contract.yaml, because a report names a bundled reference by where Kernelgate is installed.
version: 1
sets:
  bundled:
    kernels:
      top-k:
        arrays: numpy
        launch: on_host.py:best_first
        reference: kernelgate/routing.py:largest
        rule: kernelgate/routing.py:lower_id_wins_ties
        inputs: {logits: "f32[8, n] = kernelgate/routing.py:close_calls"}
        outputs: {ids: "i32[8, slots]"}
        shapes: [{n: 5, slots: 2}]
    controls:
      worst-first: {of: top-k, launch: "on_host.py:worst_first", expect: bound}
