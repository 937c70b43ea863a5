"""From source text to code: NVRTC, nvcc, the disk cache and the C++ lexer."""
