"""Weights in the tensor core's order. Indexing rounds nothing, so each output has exactly one allowed value."""

from contract.references.arrays import Values


def fragment_blocks(w: Values) -> Values:
    """[experts, n, k] to blocks of 8 rows by 32 inputs. Lane 4g + t holds inputs 8j + 2t and 8j + 2t + 1 of row g."""
    experts, n, k = w.shape
    split = w.reshape(experts, n // 8, 8, k // 32, 4, 4, 2)  # the last three axes are j, t and the pair
    return split.transpose(0, 1, 3, 2, 5, 4, 6).reshape(experts, n // 8, k // 32, 256)


def fragment_blocks_of_transposed(w: Values) -> Values:
    """The same blocks from [experts, k, n]."""
    return fragment_blocks(w.transpose(0, 2, 1))
