"""How a tensor core adds, as vector code.

For each output it finds the largest exponent among the non-zero products and c, truncates every term to some number
of bits below it, adds them exactly, and truncates the sum to f32 or rounds it to f16. A product's exponent is the sum
of its operands' exponents, and a subnormal has its format's least one.

Hopper's figures are measured. The others are published ones: see docs/architectures.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ..float_formats import HALF, SINGLE, FloatFormat, narrow, power_of_two
from ..llvm.ir import F32, F64, S32, U32, U64, Value

ABSENT = -4000
"""The exponent of a zero."""
ORDINARY_OPERAND, ORDINARY_SUM = 45, 100
"""Within these exponents, f32 holds every product and scale exactly."""


@dataclass(frozen=True)
class Adder:
    words: int
    """How much of k goes into one sum, in 32-bit words of an operand."""
    kept_bits: int
    result_bits: int = SINGLE.fraction_bits

    def __str__(self) -> str:
        return f"{self.words}_{self.kept_bits}_{self.result_bits}"

    def add(self, terms: Sequence[Value], top: Value) -> Value:
        """In f64, where nothing overflows, and NaNs and infinities take their usual course."""
        top = top.max(-108 - max(self.kept_bits, 24))  # Hopper aligns to 2^-133 at the least, and Ampere to 2^-132
        scale = power_of_two(self.kept_bits - top, 64)
        total = reduce(Value.__add__, ((term.to(F64) * scale).intrinsic("trunc") for term in terms))
        return total * power_of_two(top - self.kept_bits, 64)

    def add_ordinary(self, factors: Sequence[tuple[Value, Value]], c: Value, top: Value, format: FloatFormat) -> Value:
        """The same, faster, and as codes. Each aligned product is below 2^27, so sixteen of them add up in 32 bits."""
        top = top.max(-ORDINARY_SUM)
        scale = power_of_two(self.kept_bits - top, 32)
        products = [(x * y * scale).to(S32) for x, y in factors]
        sums = [reduce(Value.__add__, products[first : first + 16]) for first in range(0, len(products), 16)]
        sums.append((c * scale).to(S32))

        def in_doubles() -> Value:
            total = reduce(Value.__add__, (each.to(F64) for each in sums))
            return self.result(total * power_of_two(top - self.kept_bits, 64), format)

        if format == HALF:
            return in_doubles()
        total, overflow = sums[0], sums[0].like(0)
        for each in sums[1:]:
            overflow |= (total + each ^ total) & (total + each ^ each)
            total += each
        size = (total < 0).select(-total, total).unsigned
        size &= ~(size >> 24)  # without its 25th bit, a number rounds down
        truncated = size.signed.to(F32) * power_of_two(top - self.kept_bits, 32)
        codes = truncated.view(U32) & -(1 << 23 - self.result_bits) | total & SINGLE.sign
        return c.code.unless(overflow < 0, codes, in_doubles)

    def result(self, total: Value, format: FloatFormat) -> Value:
        """The codes of a sum."""
        total += 0.0  # every zero is +0
        if format == HALF:
            rounded = narrow(total, HALF)
            return rounded.eq(HALF.sign).select(0, rounded)
        truncated = (total.view(U64) & -(1 << 52 - self.result_bits)).view(F64)
        steps = 2.0 ** (126 + self.result_bits)
        subnormal = (total * steps).intrinsic("trunc") * (1 / steps) + 0.0
        return total.is_nan().select(
            SINGLE.nan, (abs(total) < 2.0**-126).select(subnormal, truncated).to(F32).view(U32)
        )


VOLTA, AMPERE, HOPPER = Adder(2, 23), Adder(4, 24), Adder(8, 25)
ADA_FP8, BLACKWELL_FP4 = Adder(4, 13, 13), Adder(8, 35)


def adder_of(capability: int) -> Adder:
    """For operands of 16 and 32 bits. Turing's and Ada's are Ampere's, and Blackwell's is Hopper's."""
    return VOLTA if capability < 75 else AMPERE if capability < 90 else HOPPER


def byte_adder_of(capability: int) -> Adder | None:
    """None where `mma` has no hardware for 8-bit floats, and ptxas converts them to f16."""
    return ADA_FP8 if capability < 90 else HOPPER if capability >= 120 else None


def exponents_of(codes: Value, format: FloatFormat) -> Value:
    size = (codes & (format.sign - 1)).signed
    return size.eq(0).select(ABSENT, (size >> format.fraction_bits).max(1) - format.bias)
