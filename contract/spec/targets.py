"""The architectures that a contract can name."""

# Static plus dynamic shared memory that one block can opt in to.
SHARED_KIB = {
    "sm_70": 96, "sm_75": 64, "sm_80": 163, "sm_86": 99, "sm_87": 163, "sm_89": 99,
    "sm_90": 227, "sm_100": 227, "sm_103": 227, "sm_110": 227, "sm_120": 99, "sm_121": 99,
}  # fmt: skip


def base_architecture(target: str) -> str:
    """sm_90a and sm_100f add instructions to sm_90 and sm_100, and have their limits."""
    return target[:-1] if target.endswith(("a", "f")) else target


GRID_CAP = 65_535
"""The most blocks along grid y or z, on every architecture."""
