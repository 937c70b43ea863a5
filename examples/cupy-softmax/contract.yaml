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
    controls:
      does-not-subtract-the-maximum:
        of: softmax
        launch: softmax.py:launch_without_maximum
        expect: extremes
