# A softmax written with CuPy's array operations.
version: 1
sets:
  cupy-softmax:
    kernels:
      softmax:
        arrays: cupy
        launch: softmax.py:launch
        reference: reference.py:softmax
        inputs:
          x: f32[rows, n]
        outputs:
          y: f32[rows, n]
        shapes:
          - {rows: 33, n: 128}
        dims:
          n: {tile: 32}
        known:
          wide: in a tensor of more than 2^31 elements, a row's last bit differs from the same row in a small call
    controls:
      does-not-subtract-the-maximum:
        of: softmax
        launch: softmax.py:launch_without_maximum
        expect: extremes
