"""Writing, compiling and loading LLVM IR. Nothing here knows about PTX."""
