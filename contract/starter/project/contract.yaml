# yaml-language-server: $schema=contract.schema.json
version: 1
sets:
  starter:
    kernels:
      rmsnorm:
        source: kernel.cu
        reference: reference.py:rmsnorm
        # `rows` is the dim along which results are independent.
        inputs:
          x: f32[rows, n]
          w: f32[n]
        outputs:
          y: f32[rows, n]
        params:
          eps: 1.0e-6
        launch:
          entry: rmsnorm
          grid: rows
          block: 32
          args: x, w, y, n, eps
        shapes:
          - {rows: 4, n: 64}
        # The kernel walks n in passes of 32, so sizes on both sides of 32 are tried too.
        dims:
          n: {tile: 32}
    # A planted bug, which proves that the check can fail.
    controls:
      sum-drops-its-tail:
        of: rmsnorm
        replace: {"i < n; i += 32) squares": "i < n / 32 * 32; i += 32) squares"}
        expect: bound
