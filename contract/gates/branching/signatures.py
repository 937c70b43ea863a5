"""Sums up which code a dry run shows to be taken, so that two sizes can be compared."""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from enum import Enum
from typing import NamedTuple

from contract.devices.launch_limits import DEFAULT_SHARED
from contract.devices.trace import Ending, Trace, TracedLaunch
from contract.emulator import Condition, Role, UniformConditions, Unsupported
from contract.spec.model import Kernel

MANY_LAUNCHES = 3
USUAL_UNROLLING = 4
MOST_PTX_BYTES = 6 << 20
"""In all, for one search. Reading it is the larger part of the work."""
_LOOP = re.compile(r"\b(for|while)\s*\(")
_BRANCH = re.compile(r"\b(if|switch)\b|\?")


class Topic(Enum):
    ENDING = "how the call ends"
    KERNELS = "which kernels are launched"
    INSTANCE = "which instances of a template, compiled in advance"
    SPELT = "which instances of a template, compiled when they are first named; or one of their arguments"
    ASSUMED = "what Triton assumes of one argument"
    CONSTANT = "the value of one of Triton's constants"
    COUNT = "how often a kernel is launched"
    BLOCK = "its block"
    BRANCH = "a uniform condition"
    LOOP = "one that the compiler made for a loop and its remainder, or one of a library's many"
    SHARED = "whether it needs to opt in to its shared memory"
    PART = "a term of a uniform condition"
    GAP = "how the sides of a comparison lie"

    @property
    def is_minor(self) -> bool:
        """Worth a case, but not one on each side."""
        return self in (Topic.LOOP, Topic.SHARED, Topic.ASSUMED)

    @property
    def is_a_guide(self) -> bool:
        """It leads the search to a branch, and is none itself."""
        return self in (Topic.PART, Topic.GAP)

    __hash__ = object.__hash__  # Enum's own is slow, and questions are hashed very often


class Question(NamedTuple):
    topic: Topic
    kernel: str = ""
    """Without template arguments, so that a line of source counts once for all the instances that hold it."""
    place: str = ""
    number: int = 0


ENDING = Question(Topic.ENDING)
KERNELS = Question(Topic.KERNELS)

Answers = dict[Question, tuple[Hashable, ...]]
"""A question has several answers where several launches give them, and none where its code is not reached."""
Feature = tuple[Question, Hashable]


def features_of(answers: Answers) -> Iterator[Feature]:
    return ((question, answer) for question, each in answers.items() for answer in each)


def bare_name(entry: str) -> str:
    return entry.partition("<")[0].rpartition("::")[2].strip()


class Signer:
    def __init__(self, kernel: Kernel, *, compiles_ahead: bool) -> None:
        self._instances = Topic.INSTANCE if compiles_ahead else Topic.SPELT
        self._files = kernel.source.files if kernel.source else {}
        self._read: dict[str, UniformConditions | None] = {}
        self._bytes_read = 0
        self._questions: dict[tuple[str, Condition], Question | None] = {}
        self._known: dict[tuple[object, ...], list[Feature]] = {}
        self.has_unread_ptx = False

    def answers(self, trace: Trace) -> Answers:
        found: Answers = {}
        for question, answer in self._features(trace):
            earlier = found.get(question, ())
            if answer not in earlier:
                found[question] = (*earlier, answer)
        return found

    def _features(self, trace: Trace) -> Iterator[Feature]:
        for function in trace.functions:
            yield from _named(Topic.SPELT, function)
        if not trace.is_built:
            return
        yield ENDING, trace.ending
        if trace.ending not in (Ending.RETURNS, Ending.BREAKS_A_LIMIT):
            return
        for each in trace.launches:
            yield from _named(self._instances, each.launch.entry)
        if trace.ending is Ending.RETURNS:
            counts = Counter(bare_name(each.launch.entry) for each in trace.launches)
            yield KERNELS, tuple(counts)
            yield from ((Question(Topic.COUNT, name), min(count, MANY_LAUNCHES)) for name, count in counts.items())
            for each in trace.launches:
                key = each.launch, each.ptx, each.variant, *each.arguments
                if key not in self._known:  # along one dim, most launches stay as they are
                    self._known[key] = list(self._of_launch(each))
                yield from self._known[key]

    def _of_launch(self, traced: TracedLaunch) -> Iterator[Feature]:
        launch, name = traced.launch, bare_name(traced.launch.entry)
        yield Question(Topic.BLOCK, name), launch.block
        yield Question(Topic.SHARED, name), launch.shared > DEFAULT_SHARED
        yield from variant_features(traced)
        if conditions := self._conditions(traced):
            for condition, value in conditions.at(launch.grid, launch.block, traced.arguments).items():
                if (name, condition) not in self._questions:
                    self._questions[name, condition] = self._question(name, condition)
                if question := self._questions[name, condition]:
                    yield question, value

    def _conditions(self, traced: TracedLaunch) -> UniformConditions | None:
        if traced.ptx and traced.ptx not in self._read:
            self._read[traced.ptx] = None
            self._bytes_read += len(traced.ptx)
            if self._bytes_read <= MOST_PTX_BYTES:
                with contextlib.suppress(Unsupported):
                    self._read[traced.ptx] = _conditions_in(traced.ptx, traced.symbol)
            self.has_unread_ptx |= self._read[traced.ptx] is None
        return self._read.get(traced.ptx)

    def _question(self, name: str, condition: Condition) -> Question | None:
        topic = {Role.STEERS: Topic.BRANCH, Role.PART: Topic.PART, Role.GAP: Topic.GAP}[condition.role]
        # The line alone would not do: a condition that is moved out of a loop gets the loop's line.
        counts_turns = condition.against is not None and abs(condition.against) <= USUAL_UNROLLING
        is_a_loops = counts_turns and self._is_a_loops(condition.place) and self._is_a_loops(condition.made_at)
        if not is_a_loops and not condition.is_from_a_library:
            return Question(topic, name, condition.place, condition.number)
        return Question(Topic.LOOP, name, condition.place, condition.number) if topic is Topic.BRANCH else None

    def _is_a_loops(self, place: str) -> bool:
        name, _, number = place.rpartition(":")
        texts = [text for file, text in self._files.items() if file.name == name]
        lines = "".join(line for text in texts for line in text.split("\n")[int(number) - 1 :][:1])
        code = lines.partition("//")[0]
        return bool(_LOOP.search(code)) and not _BRANCH.search(code)


@functools.lru_cache(maxsize=8)
def _conditions_in(ptx: str, symbol: str) -> UniformConditions:
    """Kernels often share an entry, as the forms of a matmul do their plan."""
    return UniformConditions(ptx, symbol)


def variant_features(traced: TracedLaunch) -> Iterator[Feature]:
    if variant := traced.variant:
        for topic, pairs in ((Topic.ASSUMED, variant.assumed), (Topic.CONSTANT, variant.constants)):
            yield from ((Question(topic, traced.launch.entry, name), value) for name, value in pairs)


def _named(topic: Topic, entry: str) -> Iterator[Feature]:
    yield Question(topic, bare_name(entry)), entry
    if topic is Topic.SPELT:  # in `gemm<{k}, {tile}>`, the first changes at every size and the second does not
        for at, argument in enumerate(entry.partition("<")[2].split(","), 1):
            yield Question(topic, bare_name(entry), number=at), argument
