import importlib.util

import pytest


def require(*packages):
    """Skips without importing, which takes PyTorch seconds."""
    for package in packages:
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")
