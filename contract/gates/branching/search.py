"""Looks for the sizes at which the answers of a dry run change.

It moves one dim at a time, and bisects between sizes that differ. Where it finds something new, it starts again from
there along the other dims. Conditions nested in host code show nothing until all hold, so it also guesses at those.
"""

import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from contract.cases.edges import all_moved, clamped
from contract.devices.trace import Ending
from contract.gates.branching.guesses import LARGEST_SIZE, products, size_meeting, together
from contract.gates.branching.probes import Point, Prober
from contract.gates.branching.signatures import ENDING, Answers, Feature, Question, Topic, features_of
from contract.gates.branching.texts import ReachedText, Relation
from contract.spec.model import Dim, Dims

MOST_WORK = 1500
MOST_WORK_ON_FIXED_DIMS = 400
MOST_GUESSES = 300
GUESSES_FOR_AN_OPTION = 24
MOST_CONSTANTS = 40
SCANNED_UP_TO = 1 << 14
ROOMY = 256
PERIODIC_RUNS = 4
"""An answer that comes back this often along a dim is about divisibility, and has no sides worth trying."""
MOST_ANSWERS = {Topic.BLOCK: 4, Topic.SPELT: 16, Topic.CONSTANT: 4}
"""With more along one dim, it only follows the size."""

_FEW_SIZES = sorted({*range(1, 5), *range(32, 257, 32), *(1 << power for power in range(18)), 9, 17, 33, 65, 129, 257})
_MANY_SIZES = sorted(
    {*_FEW_SIZES, *range(1, 17), *range(8, 257, 8), *(part << power for part in range(8, 16) for power in range(5, 11))}
)


@dataclass(frozen=True)
class Boundary:
    """Two points, as near as can be along one dim, that answer a question differently."""

    question: Question
    dim: str
    sides: tuple[Point, Point]


class Search:
    def __init__(self, prober: Prober, text: ReachedText) -> None:
        self._prober, self._text, self._first = prober, text, prober.first
        self.witnesses: dict[Feature, Point] = {}
        """Where each feature was first seen."""
        self.out_of_bounds: dict[Feature, Point] = {}
        """The same, for those seen only where a fixed dim was moved."""
        self.past_a_limit: dict[str, int] = {}
        """For a dim with no `max`, the size from which on a launch no longer fits."""
        self.follows_the_size: dict[Question, set[str]] = {}
        self.unsearched_options: list[tuple[str, object]] = []
        """The values of options that the work did not last for."""
        self._boundaries: dict[tuple[object, ...], Boundary] = {}
        self._periodic: set[tuple[Question, str]] = set()
        self._scanned: set[tuple[str, Point]] = set()
        self._new: deque[Point] = deque()
        self._dims: Mapping[str, Dim] = prober.varied
        self._most_work = 0

    @property
    def boundaries(self) -> list[Boundary]:
        return [each for each in self._boundaries.values() if (each.question, each.dim) not in self._periodic]

    def run(self) -> None:
        prober, first = self._prober, self._first
        self._note([first])
        self._new.clear()
        self._most_work = prober.work + MOST_WORK
        self._scan_all(first, is_thorough=True)
        corners = self._corners()
        guesses = list(itertools.islice(together(self._text, self._text.in_launcher, self._dims), MOST_GUESSES))
        self._guess(guesses, [first, *corners])
        compared = [*self._text.in_launcher, *self._text.in_kernels]
        self._guess(itertools.islice(products(compared, self._dims), MOST_GUESSES // 3), [first])
        options = self._other_options()
        starts = deque([*corners, *map(prober.point_of, prober.shapes.declared)])
        while (self._new or options or starts) and self._may_go_on:
            if self._new:
                self._scan_all(self._new.popleft())
            if options:
                self._scan_all(options[0])
                self._guess(guesses[:GUESSES_FOR_AN_OPTION], [options.popleft()])
            if starts:
                self._scan_all(starts.popleft())
        left = {point.option for point in options}
        searched = {first.option, *(point.option for point in prober.usual)} - left
        seen = {each for at in searched for each in prober.options[at].items()}
        self.unsearched_options = list(
            {each: 0 for at in sorted(left) for each in prober.options[at].items() if each not in seen}
        )
        self._search_fixed_dims()

    @property
    def _may_go_on(self) -> bool:
        return self._prober.work < self._most_work

    def _search_fixed_dims(self) -> None:
        fixed = {name: Dim() for name in self._first.dims if name not in self._dims}
        self._dims, self._most_work = {**self._dims, **fixed}, self._prober.work + MOST_WORK_ON_FIXED_DIMS
        self._new.clear()
        for name in fixed:
            self._scan(self._first, name, is_thorough=False)
        guesses = together(self._text, self._text.in_launcher, self._dims) if fixed else ()
        self._guess(
            itertools.islice((each for each in guesses if each.keys() & fixed), MOST_GUESSES // 3), [self._first]
        )
        while self._new and self._may_go_on:
            self._scan_all(self._new.popleft())

    def _corners(self) -> list[Point]:
        """All dims small, and all large: a branch may need that of the others, and so may a requirement."""
        prober, first = self._prober, self._prober.shapes.first
        large = {
            name: clamped(dim, min(max(prober.largest(name), ROOMY), 4 * ROOMY)) for name, dim in self._dims.items()
        }
        if route := prober.kernel.route:
            large = {name: size for name, size in large.items() if name not in route.dims[-1].names}
        roomy = self._first.moved(all_moved(prober.kernel, first.dims, first.params, large))
        return [prober.point_of(prober.shapes.least), roomy]

    def _other_options(self) -> deque[Point]:
        """First those that change one option, or all."""
        prober, starts = self._prober, dict[int, Point]()
        for point in map(prober.point_of, prober.shapes.options):
            starts.setdefault(point.option, point)
        starts.pop(self._first.option, None)
        changes = {at: len(prober.options[at].items() - prober.options[0].items()) for at in starts}
        most = max(changes.values(), default=0)
        return deque(starts[at] for at in sorted(starts, key=lambda at: min(changes[at], 1 + most - changes[at])))

    def _guess(self, guesses: Iterable[Dims], bases: list[Point]) -> None:
        for sizes in guesses:
            points = (base.moved(sizes) for base in bases if self._may_go_on)
            if point := next((each for each in points if self._prober.answers(each) is not None), None):
                is_open_ended = self._breaks_a_limit(point) and self._prober.past_all_listed(point)
                self._note([] if is_open_ended else [point])

    def _scan_all(self, base: Point, *, is_thorough: bool = False) -> None:
        for name in self._dims:
            self._scan(base, name, is_thorough=is_thorough)

    def _scan(self, base: Point, name: str, *, is_thorough: bool) -> None:
        if (name, base.moved({name: 0})) in self._scanned:
            return
        self._scanned.add((name, base.moved({name: 0})))
        step = self._dims[name].step
        line = _Line(self._prober, base, name, step, self._most_work)
        for size in sorted(self._candidates(base, name, is_thorough=is_thorough)):
            # A requirement such as `n % 3 == 0` may rule out the size itself.
            any(line.probe(size + more * step) for more in range(3 if is_thorough else 1))
        changes = self._refine(line)
        sizes = sorted(line.answers)
        refused = list(itertools.takewhile(lambda size: self._breaks_a_limit(line.at(size)), reversed(sizes)))
        is_allowed = not self._prober.moved_though_fixed(base) and name in self._prober.varied
        is_open_ended = bool(refused and self._prober.past_all_listed(line.at(refused[-1])))
        if is_open_ended and is_allowed and len(refused) < len(sizes) and not self._prober.past_all_listed(base):
            self.past_a_limit.setdefault(name, refused[-1])
        nearest = sorted(sizes, key=lambda size: abs(size - self._first.dims[name]))
        self._note(map(line.at, nearest), ignoring=(ENDING, Ending.BREAKS_A_LIMIT) if is_open_ended else None)
        for question, low, high in changes if is_allowed else ():
            if not question.topic.is_a_guide and not (is_open_ended and high >= refused[-1]):
                key = question, name, line.answers[low][question], line.answers[high][question]
                self._boundaries.setdefault(key, Boundary(question, name, (line.at(low), line.at(high))))

    def _candidates(self, base: Point, name: str, *, is_thorough: bool) -> set[int]:
        text, dim = self._text, self._dims[name]
        top = min(dim.max or max(SCANNED_UP_TO, self._prober.largest(name)), LARGEST_SIZE)
        wanted = [size for size in (_MANY_SIZES if is_thorough else _FEW_SIZES) if size <= top]
        wanted += [top, dim.min, base.dims[name], *(dim.step * count for count in (3, 5, 7) if is_thorough)]
        compared = [each for each in text.in_launcher if each.relation is not Relation.MENTIONS]
        compared = [each for each in dict.fromkeys(compared) if text.dim_named(each.subject) in (name, None)]
        compared.sort(key=lambda each: (not text.dim_named(each.subject), each.relation is not Relation.EQUALS))
        constants = [(compared, MOST_CONSTANTS)]
        if is_thorough:
            constants += [(text.in_launcher, MOST_CONSTANTS), (text.in_kernels, MOST_CONSTANTS // 2)]
            others = [size for other, size in base.sizes if other != name and size]
            wanted += [
                *others,
                *(each.value // size for each in compared[:MOST_CONSTANTS] for size in others if size > 1),
            ]
        sizes = {clamped(dim, size) for size in wanted if 0 < size <= LARGEST_SIZE}
        for comparisons, most in constants:
            meeting = dict.fromkeys(size_meeting(dim, each) for each in comparisons)
            more = [size for size in meeting if size and size not in sizes][:most]
            sizes.update(more, (size + dim.step for size in more if size > top))
        return sizes

    def _refine(self, line: "_Line") -> list[tuple[Question, int, int]]:
        """Each question whose answer changes, with the sizes on either side."""
        while True:
            count, found = len(line.answers), []
            for question, answers in line.changing():
                if question.topic.is_minor or not self._has_sides(question, line.name, answers):
                    continue
                for (low, before), (high, after) in itertools.pairwise(answers):
                    if before != after:
                        found.append((question, low, high))
            for question, low, high in found:
                line.bisect(question, low, high)
            if len(line.answers) == count:
                return found

    def _has_sides(self, question: Question, name: str, answers: list[tuple[int, object]]) -> bool:
        runs = Counter(answer for answer, _ in itertools.groupby(answer for _, answer in answers))
        most = MOST_ANSWERS.get(question.topic)
        if most and (len(runs) > most or len(runs) == len(answers) > PERIODIC_RUNS):
            self.follows_the_size.setdefault(question, set()).add(name)
            self._periodic.add((question, name))
        elif max(runs.values()) >= PERIODIC_RUNS:
            self._periodic.add((question, name))
        return (question, name) not in self._periodic

    def _note(self, points: Iterable[Point], ignoring: Feature | None = None) -> None:
        for point in points:
            noted = self.out_of_bounds if self._prober.moved_though_fixed(point) else self.witnesses
            for feature in features_of(self._prober.answers(point) or {}):
                if feature in self.witnesses or feature in noted or feature == ignoring:
                    continue
                question = feature[0]
                if question.topic.is_minor and self._prober.past_all_listed(point):
                    continue
                noted[feature] = point
                is_a_lead = not question.topic.is_minor and question.topic not in (Topic.GAP, Topic.ENDING)
                if is_a_lead and question not in self.follows_the_size and point not in self._new:
                    self._new.append(point)

    def _breaks_a_limit(self, point: Point) -> bool:
        return (self._prober.answers(point) or {}).get(ENDING) == (Ending.BREAKS_A_LIMIT,)


class _Line:
    """The points that differ from a base in one dim."""

    def __init__(self, prober: Prober, base: Point, name: str, step: int, most_work: int) -> None:
        self._prober, self._base, self.name, self._step, self._most_work = prober, base, name, step, most_work
        self.answers: dict[int, Answers] = {}

    def at(self, size: int) -> Point:
        return self._base.moved({self.name: size})

    def probe(self, size: int) -> bool:
        is_wanted = size not in self.answers and self._prober.work < self._most_work
        if is_wanted and (answers := self._prober.answers(self.at(size))) is not None:
            self.answers[size] = answers
        return size in self.answers

    def changing(self) -> Iterator[tuple[Question, list[tuple[int, object]]]]:
        """Each question with more than one answer, and its answer at each size that asks it."""
        by_question: dict[Question, list[tuple[int, object]]] = {}
        for size in sorted(self.answers):
            for question, answer in self.answers[size].items():
                by_question.setdefault(question, []).append((size, answer))
        return ((question, each) for question, each in by_question.items() if any(a != each[0][1] for _, a in each))

    def bisect(self, question: Question, low: int, high: int) -> None:
        """A third answer on the way leaves a gap for the next round."""
        while middle := next((size for size in _roundest_between(low, high, self._step) if self.probe(size)), None):
            if question not in self.answers[middle]:
                return
            is_like_low = self.answers[middle][question] == self.answers[low][question]
            low, high = (middle, high) if is_like_low else (low, middle)


def _roundest_between(low: int, high: int, step: int) -> list[int]:
    """A few sizes, the best first. A round one is the likeliest to be valid, and to take the same kernel."""
    low, high = low // step, high // step
    if high - low < 2:
        return []
    power = (low ^ high - 1).bit_length() - 1
    roundest = high - 1 >> power << power
    return [count * step for count in (roundest, roundest + 1, roundest - 1, roundest + 2) if low < count < high]
