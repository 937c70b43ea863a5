import struct

import pytest

from contract.compile.entries import Entry, Parameter
from contract.devices.launch_limits import Launch, limit_broken
from contract.launchers.arguments import DoesNotFit, View, WrongArguments, pack_arguments

X = View("x", (4, 8), stride=32)


def launch(grid=(1, 1, 1), block=(1, 1, 1), shared=0):
    return Launch("k", grid, block, shared)


def entry(*parameters, registers=16, static_shared=0, max_threads=None):
    return Entry("k", parameters, registers, static_shared, max_threads, None)


def packed(value, kind, size):
    return pack_arguments([value], (), "k", entry(Parameter(kind, size)), lambda view: 4096 + view.offset)[0]


@pytest.mark.parametrize(
    ("value", "kind", "size", "expected"),
    [
        (-1, "signed", 8, struct.pack("<q", -1)),
        (2**32 - 1, "unsigned", 4, struct.pack("<I", 2**32 - 1)),
        (3, "float", 4, struct.pack("<f", 3)),
        (1e-6, "float", 8, struct.pack("<d", 1e-6)),
        (0.5, "half", 2, struct.pack("<e", 0.5)),
        (True, "bool", 1, b"\1"),
        (None, "pointer", 8, bytes(8)),
        (X[1:3][1], "pointer", 8, struct.pack("<Q", 4096 + 64)),
        ((7, X, 0.5), "struct", 24, struct.pack("<i4xQf4x", 7, 4096, 0.5)),
    ],
)
def test_a_value_takes_the_declared_type(value, kind, size, expected):
    assert packed(value, kind, size) == expected


@pytest.mark.parametrize(
    ("value", "kind", "size", "error"),
    [
        (2**31, "signed", 4, DoesNotFit),
        (-1, "unsigned", 4, DoesNotFit),
        (1e39, "float", 4, DoesNotFit),
        (0.5, "signed", 4, WrongArguments),
        (3, "pointer", 8, WrongArguments),
        (X, "signed", 8, WrongArguments),
        ("silu", "signed", 4, WrongArguments),
        ((1, 2), "struct", 16, WrongArguments),
    ],
)
def test_a_value_that_is_wrong_for_its_parameter_is_named(value, kind, size, error):
    with pytest.raises(error, match="argument 1 of k"):
        packed(value, kind, size)


@pytest.mark.parametrize(("registers", "threads"), [(64, 1024), (65, 896), (128, 512), (255, 256)])
def test_registers_bound_the_block(registers, threads):
    assert limit_broken(launch(block=(threads, 1, 1)), entry(registers=registers), "sm_90") is None
    assert limit_broken(launch(block=(threads + 1, 1, 1)), entry(registers=registers), "sm_90")


@pytest.mark.parametrize(
    ("fits", "too_much"),
    [
        ({"grid": (2**31 - 1, 65535, 65535)}, {"grid": (1, 65536, 1)}),
        ({"grid": (1, 1, 1)}, {"grid": (0, 1, 1)}),
        ({"block": (1, 1, 64)}, {"block": (1, 1, 65)}),
        ({"block": (128, 1, 1)}, {"block": (43, 3, 1)}),
        ({"shared": 98 * 1024}, {"shared": 98 * 1024 + 1}),
    ],
)
def test_each_limit_is_exact(fits, too_much):
    kernel = entry(static_shared=1024, max_threads=128)
    assert limit_broken(launch(**fits), kernel, "sm_89") is None
    assert limit_broken(launch(**too_much), kernel, "sm_89")
