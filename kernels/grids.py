"""Grid arithmetic that the launchers share."""

MAX_GRID_Z = 65_535


def cdiv(a: int, b: int) -> int:
    return -(-a // b)
