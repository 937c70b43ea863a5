"""Inputs that come from a .npy, .safetensors or .gguf file."""

from contract.cases.stored.tensors import require_stored_shapes, stored_tensor

__all__ = ["require_stored_shapes", "stored_tensor"]
