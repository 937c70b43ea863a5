"""Comparisons."""

import operator
from collections.abc import Callable

from ..codegen.operation import Operation, storage_type
from ..llvm.ir import BOOL, F32, Type, Value, pack
from .floats import Arithmetic
from .table import BIT_TYPES, FLOATS, INTEGERS, instruction

_ORDERINGS = ("lt", "le", "gt", "ge")
_FLOAT_TESTS = (
    {name: f"o{name}" for name in ("eq", "ne", *_ORDERINGS)}
    | {f"{name}u": f"u{name}" for name in ("eq", "ne", *_ORDERINGS)}
    | {"num": "ord", "nan": "uno"}
)
_UNSIGNED_TESTS = {"lo": "ult", "ls": "ule", "hi": "ugt", "hs": "uge"}
_COMBINERS = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_ONE = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}
_COMPARABLE = FLOATS + INTEGERS + BIT_TYPES


def _comparison(op: Operation) -> tuple[list[Value], Callable[[Value], Value]]:
    """The outcome for each half of the operands, and the function that combines one with the optional predicate."""
    name, combiner = op.choice(_COMPARABLE), op.option(_COMBINERS)
    type = storage_type(name)
    left, right, *predicate = op.sources(type, type, *[BOOL] * bool(combiner))
    if name in FLOATS:
        math, test = Arithmetic(name, ftz=op.flag("ftz")), _FLOAT_TESTS[op.choice(_FLOAT_TESTS)]
        outcomes = math.halves(math.decode(left).compare(test, math.decode(right)))
    else:
        tests = {"eq": "eq", "ne": "ne"} | {test: type.kind + test for test in _ORDERINGS} | _UNSIGNED_TESTS
        outcomes = [left.compare(tests[op.choice(tests)], right)]
    return outcomes, lambda lane: _COMBINERS[combiner](lane, predicate[0]) if combiner else lane


@instruction("setp")
def set_predicate(op: Operation) -> None:
    lanes, combine = _comparison(op)
    if len(lanes) < len(op.items(0)):
        lanes.append(~lanes[0])
    op.result(*map(combine, lanes))


@instruction("set")
def set_register(op: Operation) -> None:
    """True is 1.0 in a float and all ones in an integer."""
    name = op.choice(_COMPARABLE)
    lanes, combine = _comparison(op)
    part = Type("u", storage_type(name).bits // len(lanes))
    true = op.code.constant(part, _ONE.get(name.removesuffix("x2"), -1))
    op.result(pack([combine(lane).select(true, 0) for lane in lanes]))


@instruction("slct")
def select_by_sign(op: Operation) -> None:
    type, chooser = op.type(), op.type(("s32", "f32"))
    if_positive, if_negative, sign = op.sources(type, type, chooser)
    if chooser == F32:
        sign = Arithmetic("f32", ftz=op.flag("ftz")).decode(sign)
    op.result((sign >= 0).select(if_positive, if_negative))
