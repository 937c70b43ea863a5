"""Gate 2, `repeat`: every run gives the same bytes, in any order of blocks and on any declared stream."""

import itertools
from typing import Any

from contract.cases.case import Case, Origin, SanitizerTool, StreamUse
from contract.cases.inputs import Inputs
from contract.cases.shapes import Shapes, shapes_of
from contract.devices.device import Conditions
from contract.gates.comparing import require_same
from contract.gates.harness import Harness
from contract.gates.jobs import Check, CheckPart
from contract.gates.not_run import NotRun, Why

ROUNDS = 4
LARGER_CALL = 16


def repeat_cases(shapes: Shapes) -> list[Case]:
    crowded = [shapes.busy(case) for case in shapes.main] + shapes.options_at_many_rows
    cases = [*shapes.cancelling([*shapes.declared, *crowded]), *shapes.everywhere]
    return cases


def repeat(harness: Harness) -> bool:
    harness.may_compare = True
    inputs = harness.inputs()
    first = harness.run(inputs)
    if harness.case.sanitizer:
        return True  # a race is seen in the run itself
    is_main = harness.case.pattern == "cancelling" or harness.case.origin is Origin.SHAPE
    reruns = (8 if is_main else 2) if harness.device.is_gpu else (3 if is_main else 1)
    for again in harness.runs([(inputs, Conditions(schedule=schedule)) for schedule in range(1, reruns + 1)]):
        how = "beside a competing load" if harness.device.is_gpu else "with its blocks and warps in another order"
        require_same(harness, inputs, again(), first, f"in a second run, {how}", "in the first")
    return True


def stream_cases(shapes: Shapes) -> list[Case]:
    bases = [shapes.first, shapes.with_rows(shapes.first, 1), shapes.with_rows(shapes.first, 257)]
    return [case.but(variation=StreamUse[name.upper()]) for name in shapes.kernel.streams for case in bases]


def same_on_any_stream(harness: Harness) -> bool:
    if not harness.executor.on_gpu:
        raise NotRun(Why.KERNEL_IS_ON_HOST)
    harness.may_compare, first = True, harness.inputs()
    fresh = harness.inputs(harness.case.but(seed=harness.case.seed + 1)).tensors
    # Only the rows change, as in an engine, so that `setup` need not run again.
    second = first.but(**{name: fresh[name] for name, tensor in harness.kernel.inputs.items() if tensor.has_rows})
    ways = {StreamUse.SIDE: _behind_a_producer, StreamUse.GRAPH: _from_a_graph, StreamUse.CONCURRENT: _two_at_once}
    assert isinstance(harness.case.variation, StreamUse)
    ways[harness.case.variation](harness, first, second)
    return any(tensor.has_rows for tensor in harness.kernel.inputs.values())


def _call(harness: Harness, inputs: Inputs) -> Any:
    from contract.launchers.queued_calls import StreamCall

    harness.run(inputs)
    with harness.executor.running(f"the call {harness.case.how}"):
        return StreamCall(harness.executor, inputs.values, inputs.tensors)


def _behind_a_producer(harness: Harness, stale: Inputs, inputs: Inputs) -> None:
    """Work that goes to any other stream starts early, and finds the last call's inputs."""
    call, wanted = _call(harness, stale), harness.run(inputs)
    staged, steps = call.staged(inputs.tensors), call.steps()
    with harness.executor.running(f"the call {harness.case.how}"):
        harness.device.synchronize()
        with call.current():
            harness.device.stall()
            call.load(staged)
            for step in steps:
                step()
        got = call.outputs(inputs.tensors)
    require_same(harness, inputs, got, wanted, "on a side stream whose inputs arrive late", "on the default stream")


def _from_a_graph(harness: Harness, first: Inputs, second: Inputs) -> None:
    call = _call(harness, first)
    with harness.executor.running("the capture of a CUDA graph"):
        replay = call.capture()
    larger = shapes_of(harness.kernel, harness.case.seed).with_rows(harness.case, LARGER_CALL * harness.case.rows)
    for inputs, when in ((second, "on new inputs"), (first, "after a larger call")):
        wanted, staged = harness.run(inputs), call.staged(inputs.tensors)
        if inputs is first:
            harness.run(harness.inputs(larger).but())
            call.free_cached_memory()
        with harness.executor.running(f"the CUDA graph, replayed {when},"):
            harness.device.synchronize()
            with call.current():
                call.load(staged)
                replay()
            got = call.outputs(inputs.tensors)
        require_same(harness, inputs, got, wanted, f"from a graph replayed {when}", "from a plain call")


def _two_at_once(harness: Harness, *both: Inputs) -> None:
    """The launches are queued in turn behind a stall, so that state shared between calls is trodden on."""
    calls, wanted = [_call(harness, inputs) for inputs in both], [harness.run(inputs) for inputs in both]
    for _ in range(ROUNDS):
        staged = [call.staged(inputs.tensors) for call, inputs in zip(calls, both, strict=True)]
        turns = list(itertools.zip_longest(*(call.steps() for call in calls)))
        with harness.executor.running("two calls at once, on two streams,"):
            harness.device.synchronize()
            with calls[0].current():
                harness.device.stall()
            calls[1].stream.wait_event(calls[0].stream.record())
            for call, buffers in zip(calls, staged, strict=True):
                call.load(buffers)
            for turn in turns:
                for call, step in zip(calls, turn, strict=True):
                    with call.current():
                        step()
            results = [call.outputs(inputs.tensors) for call, inputs in zip(calls, both, strict=True)]
        for inputs, got, alone in zip(both, results, wanted, strict=True):
            require_same(harness, inputs, got, alone, "beside another call on a second stream", "alone")


STREAMS = CheckPart(
    StreamUse, stream_cases, same_on_any_stream, "`streams` promises the same bytes when it is called this way"
)


REPEAT = Check(
    "repeat", 2, repeat_cases, repeat, cost=10, watches=True, sanitizer=SanitizerTool.RACECHECK, parts=(STREAMS,)
)
