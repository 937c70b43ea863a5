"""What native functions may call besides each other. Each body says in Python what the emitted code does."""

import ctypes

from .native import primitive
from .values import BOOL, PTR, S32, S64, U8, Value


def _libc() -> ctypes.CDLL:
    library = ctypes.CDLL(None)
    library.calloc.restype = ctypes.c_void_p
    return library


def _no(value: Value) -> Value:
    return value.code.constant(BOOL, 0)


@primitive(lambda bits: bits.intrinsic("cttz", _no(bits)))
def lowest_bit(bits: int) -> int:
    return (bits & -bits).bit_length() - 1 if bits else 64


@primitive(lambda bits: bits.intrinsic("ctpop"))
def count_bits(bits: int) -> int:
    return bits.bit_count()


@primitive(lambda word: word.to(S32).to(S64))
def signed_word(word: int) -> int:
    return ctypes.c_int32(word).value


@primitive(lambda size: size.code.call("calloc", PTR, size, size.like(1)).to(S64))
def allocate(size: int) -> int:
    """Zeroed memory, or 0 if there is none."""
    return _libc().calloc(ctypes.c_size_t(size), ctypes.c_size_t(1)) or 0


@primitive(lambda start: start.code.call("free", None, start.to(PTR)))
def release(start: int) -> None:
    _libc().free(ctypes.c_void_p(start))


@primitive(lambda to, byte, size: to.code.call("llvm.memset.p0.i64", None, to.to(PTR), byte.to(U8), size, _no(to)))
def fill(to: int, byte: int, size: int) -> None:
    ctypes.memset(to, byte, size)


@primitive(
    lambda to, source, size: to.code.call("llvm.memmove.p0.p0.i64", None, to.to(PTR), source.to(PTR), size, _no(to))
)
def copy(to: int, source: int, size: int) -> None:
    ctypes.memmove(to, source, size)


@primitive(lambda function, *arguments: function.code.call(function, S64, *arguments))
def call(function: int, *arguments: int) -> int:
    return int(ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(arguments))(function)(*arguments))
