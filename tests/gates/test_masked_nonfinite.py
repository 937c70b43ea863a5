"""`nonfinite` shows a masked NaN that reaches an output, even if it leaks from only one place of a tile."""

import functools

import numpy as np
import pytest

from contract.cases.inputs import InputMaker
from contract.cases.shapes import Shapes
from contract.gates.checks.reference import nonfinite_cases
from contract.gates.formula import Formula
from contract.numerics import judge
from contract.spec.load import load_contract
from tests.support import ROOT

KERNEL = load_contract(ROOT / "contract.yaml").sets["attention"].kernels["prefill"]
TILE = 32


@functools.cache
def rows():
    cases = [case for case in nonfinite_cases(Shapes(KERNEL, 0)) if case.focus == "v"]
    made = [InputMaker(None).make(KERNEL, case) for case in cases]
    return [inputs.take(slice(row, row + 1)) for inputs in made for row in range(inputs.rows)]


def is_caught(keys, columns):
    """The kernel multiplies these masked values by zero, and is right in all else."""
    for row in rows():
        q, k, v = (row.tensors[name].decode() for name in "qkv")
        is_leaky = np.zeros((TILE, v.shape[-1]), bool)
        is_leaky[keys, columns] = True
        leaks = ~np.isfinite(v) & is_leaky[np.arange(len(v)) % TILE, None]
        is_masked = np.arange(len(k)) > np.arange(len(k) - len(q), len(k))[:, None]
        spoilt = np.einsum("qk,khd->qhd", is_masked, leaks).repeat(row.values["group"], 1)
        if spoilt.any():
            right = KERNEL.reference.call({"q": q, "k": k, "v": v})
            wanted, encode = Formula(KERNEL, row, np).results({})["o"], KERNEL.outputs["o"].format.encode
            assert judge(wanted, encode(right)).wrong is None
            if judge(wanted, encode(np.where(spoilt, np.nan, right))).wrong is not None:
                return True
    return False


@pytest.mark.parametrize(
    ("keys", "columns"),
    [(TILE - 1, slice(-8, None)), (slice(16, None), 0), (0, slice(None)), (slice(1, None, 2), -1)],
    ids=["a tile's last piece", "one column of its second half", "its first key", "one column of the odd keys"],
)
def test_a_leak_from_a_part_of_a_tile(keys, columns):
    assert is_caught(keys, columns)
