"""An input that comes from a file."""

from contract.numerics import Encoded
from contract.spec.tensors import Tensor


def stored_tensor(tensor: Tensor, shape: tuple[int, ...]) -> Encoded:
    raise tensor.where.error("inputs cannot come from files")
