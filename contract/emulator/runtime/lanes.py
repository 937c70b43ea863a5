"""Gives a warp's lanes a turn, in which each runs up to its next stop.

Lanes at the same step run together. Where they have branched apart, those furthest behind go first, and so catch up.
"""

from ..llvm.native import call, lowest_bit
from ..llvm.rows import equal_longs, equal_words, least_word
from ..llvm.structs import Array
from .clocks import tick
from .lane_conflicts import end_turn
from .state import LANES, NO_RESUME, PHASE_MASK, PHASE_SHIFT, Warp


def run_lanes(warp: Warp) -> bool:
    """Returns whether all live lanes ran and reached the same stop."""
    machine = warp.machine
    lanes = warp.ready
    warp.ready = 0
    warp.waiting |= lanes
    if machine.one_by_one:
        for position in range(LANES):
            run_to_stops(warp, lanes & 1 << machine.lane_order[position])
    else:
        run_to_stops(warp, lanes)
    end_turn(machine)
    return lanes == warp.live and lanes_at(warp, lanes, warp.keys[lowest_bit(lanes)]) == lanes


def run_to_stops(warp: Warp, lanes: int) -> None:
    machine = warp.machine
    warp.running = lanes
    while warp.running and not machine.halted:
        resume = warp.resumes[lowest_bit(warp.running)]
        group = equal_words(warp.resumes.address, resume) & warp.running
        warp.next_resume = NO_RESUME
        if group != warp.running:
            resume = least_word(warp.resumes.address, warp.running)
            group = equal_words(warp.resumes.address, resume) & warp.running
            warp.next_resume = least_word(warp.resumes.address, warp.running & ~group)
        step = machine.code + (resume & ~PHASE_MASK)
        call(Array[int](step)[0], warp.registers, step, group | (resume & PHASE_MASK) << PHASE_SHIFT, warp.address)


def lanes_at(warp: Warp, lanes: int, key: int) -> int:
    return equal_longs(warp.keys.address, key) & lanes


def meet_at_once(warp: Warp, lanes: int, number: int) -> None:
    """Runs a warp instruction. When the whole warp arrives together, no lane has to return to the scheduler."""
    machine = warp.machine
    end_turn(machine)
    stop = machine.stops[number]
    call(stop.handler, warp.address, lanes, stop.variant)
    warp.meeting_time = tick(warp.cluster)
