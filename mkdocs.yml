site_name: Kernelgate
site_description: A contract checker for CUDA kernels, on a GPU or on a CPU
site_dir: build/manual
strict: true

theme:
  name: mkdocs
  highlightjs: false # it would be fetched from another site

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start here: index.md
  - Guides:
      - Check my .cu file: tutorial.md
      - Check my PyTorch extension: pytorch.md
      - Check my Triton kernel: triton.md
      - Check my attention kernel: attention.md
      - Run it on every save: every-save.md
      - Run it in CI: ci.md
      - A check failed, what now?: failures.md
  - Reference:
      - contract.yaml: contract.md
      - The command: command.md
      - The Python API: api.md
      - The checks: checks.md
      - Reports and their JSON: pull-requests.md
      - Writing a reference: references.md
  - Topics:
      - Sequences: sequences.md
      - Host code: host-code.md
      - The cpu backend: cpu-backend.md
      - Other GPUs: architectures.md
      - Hopper kernels: hopper.md
      - Python libraries: libraries.md
      - Real weights: weights.md
      - Reproducers: reproducers.md
      - Mutation testing: mutation.md
      - Timing kernels: bench.md
      - More than one GPU: scaling.md
  - The project:
      - Upstream examples: upstream.md
      - The bundled suite: suite.md
      - Performance: performance.md
      - Contributing: contributing.md
