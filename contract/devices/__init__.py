"""Where a kernel runs: a GPU, or the emulator."""
