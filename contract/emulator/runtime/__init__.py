"""The machine that kernels run on. These functions are compiled to native code by `llvm.native`."""
