from pathlib import Path

import pytest

from contract.errors import Location
from contract.spec.expressions import parse_expression
from contract.spec.load import load_contract
from tests.support import SCALE, SCALE_CU, write_project


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("cdiv(n, 4) * 2", 4),
        ("min(n, 3) + max(1, 2, 5)", 8),
        ("1 << 4 | n % 4", 18),
        ("2 < n <= 6 and not flag", True),
        ("n if flag else -1", -1),
        ("glu in ('silu', 'gelu') or 1 // 0", True),
        ("flag == false", True),
        ("n ** -0.5", 6**-0.5),
    ],
)
def test_expressions_are_pythons_arithmetic(text, value):
    assert parse_expression(text, Location(Path("c.yaml"), 1))({"n": 6, "flag": False, "glu": "silu"}) == value


def test_like_replaces_a_field_whole(tmp_path):
    unset = dict.fromkeys(SCALE)
    write_project(
        tmp_path,
        {"a": {"params": {"p": 1, "q": 2}, "same_as": "b"}, "b": unset | {"like": "demo/a", "params": {"p": [3, 4]}}},
    )
    a, b = load_contract(tmp_path / "contract.yaml").sets["demo"].kernels.values()
    assert b.params == {"p": (3, 4)}
    assert (b.inputs, b.launch) == (a.inputs, a.launch)
    assert (a.same_as, b.same_as) == (b, None)


def test_a_control_edits_a_header_for_itself_alone(tmp_path):
    files = {"kernel.cu": f'#include "lib/a.cuh"\n{SCALE_CU}', "lib/a.cuh": '#include "b.cuh"', "lib/b.cuh": "// old"}
    write_project(tmp_path, controls={"c": {"of": "scale", "expect": "bound", "replace": {"old": "new"}}}, files=files)
    control = load_contract(tmp_path / "contract.yaml").sets["demo"].controls["c"]
    assert control.kernel.source.files[tmp_path / "lib/b.cuh"] == "// new"
    assert control.of.source.files[tmp_path / "lib/b.cuh"] == "// old"
