"""Warp instructions. Each finds its operands in the rows of the warp's exchange, and leaves its results there."""

from ..llvm.native import copy, signed_word
from ..llvm.rows import pick_words
from ..llvm.structs import Words
from .clocks import sync_lanes
from .state import ALL_LANES, LANES, VARIANT_ACCESS_SHIFT, Warp
from .warp_memory import load_shared, store_shared

ADD, MIN, MAX, SIGNED_MIN, SIGNED_MAX, AND, OR, XOR = range(8)

TRANSPOSED = 8  # the variant of a matrix move has the number of matrices, this flag, and the access


def row(warp: Warp, index: int) -> Words:
    return Words(warp.exchange.address + 4 * LANES * index)


def shuffle(warp: Warp, lanes: int, variant: int) -> None:
    """Row 0: values. Row 1: source lanes, replaced by the results. An absent lane's value is undefined."""
    values = row(warp, 0)
    sources = row(warp, 1)
    if lanes == ALL_LANES:
        pick_words(values.address, sources.address)
        return
    undefined = warp.machine.stray_byte * 0x01010101
    for lane in range(LANES):
        if lanes >> lane & 1:
            source = sources[lane] % LANES
            sources[lane] = values[source] if lanes >> source & 1 else undefined


def broadcast(warp: Warp, lanes: int, index: int, value: int) -> None:
    results = row(warp, index)
    for lane in range(LANES):
        if lanes >> lane & 1:
            results[lane] = value


def ballot(warp: Warp, lanes: int, variant: int) -> None:
    """Row 0: predicates, replaced by the mask of the true ones. Row 1 gets the mask of the lanes that voted."""
    votes = 0
    for lane in range(LANES):
        votes |= (warp.exchange[lane] & 1) << lane
    broadcast(warp, lanes, 0, votes & lanes)
    broadcast(warp, lanes, 1, lanes)


def match(warp: Warp, lanes: int, variant: int) -> None:
    """Rows 0 and 1: the halves of a value. Row 2 gets the lanes with an equal value, row 3 all that took part."""
    low = row(warp, 0)
    high = row(warp, 1)
    for lane in range(LANES):
        if lanes >> lane & 1:
            equal = 0
            for other in range(LANES):
                equal |= ((low[other] == low[lane]) & (high[other] == high[lane])) << other
            row(warp, 2)[lane] = equal & lanes
    broadcast(warp, lanes, 3, lanes)


def reduce(warp: Warp, lanes: int, operation: int) -> None:
    """Row 0: values, replaced by the result."""
    total = 0
    is_first = True
    for lane in range(LANES):
        if lanes >> lane & 1:
            total = warp.exchange[lane] if is_first else combine(operation, total, warp.exchange[lane])
            is_first = False
    broadcast(warp, lanes, 0, total)


def combine(operation: int, left: int, right: int) -> int:
    if operation in (SIGNED_MIN, SIGNED_MAX):
        left = signed_word(left)
        right = signed_word(right)
    if operation in (MIN, SIGNED_MIN):
        return min(left, right)
    if operation in (MAX, SIGNED_MAX):
        return max(left, right)
    if operation == ADD:
        return left + right
    return left & right if operation == AND else left | right if operation == OR else left ^ right


def transpose(warp: Warp, lanes: int, index: int) -> None:
    """Transposes the 8 x 8 matrix of 16-bit elements in a row. Row 5 is scratch."""
    matrix = row(warp, index)
    source = row(warp, 5)
    copy(source.address, matrix.address, 4 * LANES)
    transpose_into(matrix, source)


def transpose_into(matrix: Words, source: Words) -> None:
    for lane in range(LANES):
        upper = lane % 4 * 8 + lane // 8
        shift = lane // 4 % 2 * 16
        matrix[lane] = source[upper] >> shift & 0xFFFF | source[upper + 4] >> shift << 16


def load_matrices(warp: Warp, lanes: int, variant: int) -> None:
    """ldmatrix. Row 0: the address of each matrix row. Rows 1 to 4 get the matrices."""
    sync_lanes(warp, lanes, 0)
    count = variant % TRANSPOSED
    access = variant >> VARIANT_ACCESS_SHIFT
    load_shared(warp, (1 << 8 * count) - 1, warp.exchange, access, row(warp, 1).address, 16)
    if variant & TRANSPOSED:
        for index in range(count):
            transpose(warp, lanes, 1 + index)


def store_matrices(warp: Warp, lanes: int, variant: int) -> None:
    """stmatrix, with the rows of `load_matrices`."""
    sync_lanes(warp, lanes, 0)
    count = variant % TRANSPOSED
    if variant & TRANSPOSED:
        for index in range(count):
            transpose(warp, lanes, 1 + index)
    access = variant >> VARIANT_ACCESS_SHIFT
    store_shared(warp, (1 << 8 * count) - 1, warp.exchange, access, row(warp, 1).address, 16)
