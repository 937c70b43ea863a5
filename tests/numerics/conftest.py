import numpy as np
import pytest


@pytest.fixture
def quiet():
    """For simulations that overflow on purpose."""
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def small_memory(monkeypatch):
    """Makes tensors of a few thousand elements count as large."""
    monkeypatch.setattr("contract.numerics.arrays.HOST_ELEMENTS", 1 << 14)
    monkeypatch.setattr("contract.numerics.arrays.DEVICE_ELEMENTS", 1 << 14)
