import pickle
import subprocess
import sys

import gguf
import numpy as np
import pytest

from contract.numerics import as_interval, find_format, normal
from contract.numerics.formats.gguf_package import TYPES

from ..tools import assert_holds, draw, fp32, products, rng, share_wrong, truncating

SHAPE = (4, 16, 512)
every_type = pytest.mark.parametrize("name", TYPES)


@every_type
def test_draws_have_the_size_asked_for(name):
    format = find_format(name.upper())
    assert pickle.loads(pickle.dumps(format)) is format
    exact = format.exact(rng(), SHAPE, 255, 0.5)
    assert (exact.decode() % exact.quantum == 0).all()
    for encoded in (format.random(rng(), SHAPE, 0.5), exact, format.encode(normal(rng(), SHAPE) / 2)):
        values = encoded.decode()
        kind = gguf.GGMLQuantizationType[name.removeprefix("gguf_").upper()]
        np.testing.assert_array_equal(values, gguf.quants.dequantize(encoded.parts[""], kind))
        assert 0.25 < np.sqrt(np.mean(values**2)) < 1


@every_type
def test_scales_are_where_the_table_says(name):
    format = find_format(name)
    assert not format.encode(np.zeros(SHAPE)).decode().any()
    swept, placed = format.sweep(rng(), (format.scale_codes, 512), 0)
    assert placed == format.scale_codes and np.isfinite(swept.decode()).all()
    assert (format.bulk(swept) >= abs(swept.decode()) * (1 - 1e-6)).all()
    assert swept.bits_at((3, 300)).startswith("block 0x")


@every_type
def test_products_are_bounded(name):
    x, w = draw("bf16", (4, 256), "sparse"), find_format(name).random(rng(), (8, 256), 0.5)
    wanted, terms = as_interval(x) @ as_interval(w).T, products(fp32(x), fp32(w))
    assert_holds(wanted, truncating(terms), least_checked=1)
    assert share_wrong(wanted, truncating(terms) * 1.002) > 0.8


def test_without_gguf_these_types_are_unknown():
    code = "import sys; sys.modules['gguf'] = None; import contract.numerics as n; print(n.find_format('q5_k'))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "None\n"
