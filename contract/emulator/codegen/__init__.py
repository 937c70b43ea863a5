"""Turns a flattened kernel into one LLVM function, which runs a thread up to its next stop."""
