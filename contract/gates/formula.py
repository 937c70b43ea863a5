"""Runs a kernel's reference, with the kernel's own ids where the formula depends on them."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from contract.cases.batch import Tensors
from contract.cases.inputs import Inputs
from contract.errors import NoVerdict
from contract.gates.findings import Violation
from contract.numerics import (
    Choices,
    Encoded,
    Interval,
    TopK,
    UnsupportedOperation,
    Usage,
    Verdict,
    as_interval,
    as_plain,
    assuming,
    choosing,
    judge,
)
from contract.numerics.interval.core import derived
from contract.spec.functions import Function, user_traceback
from contract.spec.model import Kernel

MOST_CHOICES = 64


def ids_taken(kernel: Kernel) -> list[str]:
    """The integer outputs that the reference takes as arguments."""
    assert kernel.reference is not None
    ids = [name for name, tensor in kernel.outputs.items() if tensor.format.is_integer and name not in kernel.inputs]
    taken = kernel.reference.wants([*kernel.shapes[0], *kernel.params, *kernel.inputs, *ids])
    return [name for name in ids if name in taken]


def of_one_row(inputs: Inputs, arrays: dict[str, Any]) -> dict[str, Any]:
    """The formula of a ragged kernel gets one row at a time, with no axis for the batch."""
    return {name: each[0] if _loses_its_rows(inputs, name) else each for name, each in arrays.items()}


def _loses_its_rows(inputs: Inputs, name: str) -> bool:
    """A ragged tensor holds its rows end to end, and so never had that axis."""
    kernel = inputs.kernel
    tensor = kernel.tensors.get(name) or kernel.tensors[name.removesuffix("_before")]
    return bool(kernel.ragged) and tensor.dims[0].text == kernel.batch and not tensor.ragged


def _as_a_batch(result: Any) -> Any:
    return np.asarray(result)[None] if isinstance(result, int | float | list) else result[None]


@dataclass
class KeptResults:
    """What a reference gave for some inputs. Kernels that differ only in their outputs' types are held to the same."""

    intervals: dict[str, Interval] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)

    def keep(self, results: dict[str, Any]) -> None:
        """New intervals of the same bounds, which never change. The reference may still write to its own."""
        if all(isinstance(each, Interval) for each in results.values()):
            self.intervals = {name: derived(each.bounds, each) for name, each in results.items()}


@dataclass
class Formula:
    """A kernel's reference, on one block of its inputs."""

    kernel: Kernel
    inputs: Inputs
    xp: Any
    arch: str = ""
    usage: Usage = field(default_factory=Usage)
    kept: KeptResults = field(default_factory=KeptResults)
    undecided: np.ndarray | None = None
    """The rows whose results turn on a near-tie that no output settles."""

    @property
    def reference(self) -> Function:
        assert self.kernel.reference is not None
        return self.kernel.reference

    def verdicts(self, got: Tensors) -> Iterator[tuple[str, Verdict]]:
        """The reference is run again for each choice of ids that it computes with, once the kernel's are accepted."""
        ids, choices = {name: got[name].to_host().decode() for name in ids_taken(self.kernel)}, Choices()
        results = self.kept.intervals or self._results_with(ids, choices)
        while choices.guessed:
            if len(choices.accepted) == MOST_CHOICES:
                raise self.reference.where.error(f"{self.reference} computes with over {MOST_CHOICES} choices of ids")
            choice = choices.guessed[0]
            name = next((name for name, each in results.items() if _is_choice(each, choice)), None)
            if name is None:
                self._pass_over_near_ties(choice)
            elif (verdict := self._verdict(name, results[name], got[name])).wrong is not None:
                yield name, verdict
                return
            chosen = np.asarray(choice) if name is None else got[name].to_host().decode()
            choices = Choices([*choices.accepted, (choice, chosen)])
            results = self._results_with(ids, choices)
        echoed = self._echoed(ids, results, choices)
        for name, wanted in results.items():
            verdict = self._verdict(name, wanted, got[name])
            yield name, replace(verdict, checked=0) if name in echoed else verdict
        if not ids and not choices.accepted:  # or else they turn on this kernel's outputs
            self.kept.keep(results)

    def _pass_over_near_ties(self, choice: TopK) -> None:
        """For ids that no output shows. The kernel's are known only in the rows where the scores leave no doubt."""
        ties, rows = choice.near_ties(), self.inputs.rows
        if not (ties.shape[:1] == (rows,) and all(each.has_rows for each in self.kernel.outputs.values())):
            raise self.reference.where.error(
                f"{self.reference} computes with ids from top_k or argmax that it does not return, and that are not "
                "chosen row by row. Return them for an integer output, or take the chosen scores from np.sort"
            )
        undecided = np.asarray(ties.any(tuple(range(1, ties.ndim))))
        self.undecided = undecided if self.undecided is None else undecided | self.undecided
        self.usage.remarks.add("the reference chooses ids that no output holds, so rows with a near-tie are not judged")

    def _results_with(self, ids: dict[str, np.ndarray], choices: Choices) -> dict[str, Any]:
        try:
            return self.results(ids, choices)
        except NoVerdict as error:
            if not ids:
                raise
            # If it can take other ids, these are the kernel's doing.
            self.results({name: np.zeros_like(values) for name, values in ids.items()})
            names = ", ".join(f"`{name}`" for name in ids)
            raise Violation(f"the reference cannot use what the kernel wrote to {names}: {error}") from None

    def _echoed(self, ids: dict[str, np.ndarray], results: dict[str, Any], choices: Choices) -> set[str]:
        """The outputs for which the reference would have accepted other ids too, since it gives back what it gets."""
        suspects = {name for name in ids if name in results and not isinstance(results[name], TopK)}
        for filling in (0, 1):
            others = {name: np.full_like(values, filling) for name, values in ids.items()}
            with suppress(NoVerdict):
                again = self.results(others, Choices(choices.accepted)) if suspects else {}
                for name in list(suspects):
                    other = self.kernel.outputs[name].format.encode(others[name])
                    if self._verdict(name, again[name], other).wrong is not None:
                        suspects.remove(name)
        return suspects

    def results(self, ids: dict[str, np.ndarray], choices: Choices | None = None) -> dict[str, Any]:
        kernel, inputs, reference = self.kernel, self.inputs, self.reference
        convert = as_plain if kernel.tolerance else as_interval
        names = reference.wants([*inputs.tensors, *inputs.values, *ids])
        with self._arithmetic():
            tensors = {name: convert(tensor.to(self.xp)) for name, tensor in inputs.tensors.items() if name in names}
        try:
            with self._arithmetic(), choosing(choices or Choices()), np.errstate(all="ignore"):
                arrays = tensors | {name: each.copy() for name, each in ids.items()}
                result = reference.call(inputs.values | of_one_row(inputs, arrays))
        except (NoVerdict, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            if self.xp is not np:
                self.xp = np  # plain NumPy need not work on CuPy's arrays
                if choices:
                    choices.guessed.clear()
                return self.results(ids, choices)
            verb = "cannot run on intervals" if isinstance(error, UnsupportedOperation) else "raised"
            sizes = ", ".join(f"{name}={value}" for name, value in inputs.values.items())
            message = f"the reference {reference} {verb}, at {sizes}:\n{user_traceback(error)}"
            raise reference.where.error(message) from None
        if isinstance(result, Mapping) and result.keys() == kernel.outputs.keys():
            result = [result[name] for name in kernel.outputs]
        results = list(result) if type(result) is list or isinstance(result, tuple) else [result]
        given = {name: each for name, each in zip(kernel.outputs, results, strict=False) if each is not None}
        left_to_the_rule = kernel.unordered.keys() if kernel.rule else set()
        if len(results) != len(kernel.outputs) or kernel.outputs.keys() - given.keys() - left_to_the_rule:
            count = sum(each is not None for each in results)
            raise reference.where.error(
                f"the reference {reference} returns {count} arrays; it must return {', '.join(kernel.outputs)}"
            )
        return {name: _as_a_batch(each) if _loses_its_rows(inputs, name) else each for name, each in given.items()}

    def _arithmetic(self) -> AbstractContextManager[None]:
        kernel = self.kernel
        return assuming(kernel.assume, keeps_subnormals=kernel.keeps_subnormals, arch=self.arch, record=self.usage)

    def _verdict(self, name: str, wanted: Any, got: Encoded) -> Verdict:
        undecided = self.undecided
        if undecided is None or not undecided.any():
            return self._judged(name, wanted, got)
        if isinstance(wanted, TopK) and wanted.lo.shape[:1] == undecided.shape:
            return self._judged(name, wanted.opened(undecided), got)
        verdict = self._judged(name, wanted, got)
        if undecided.all():
            return Verdict(0, verdict.total, None, verdict.describe)
        if verdict.wrong is None:
            return verdict
        wrong = (verdict.wrong.reshape(len(undecided), -1) & ~undecided[:, None]).reshape(got.shape)
        return replace(verdict, wrong=wrong if wrong.any() else None)

    def _judged(self, name: str, wanted: Any, got: Encoded) -> Verdict:
        is_index = got.format.is_integer and isinstance(wanted, np.ndarray) and wanted.dtype.kind in "iub"
        try:
            with self._arithmetic(), np.errstate(all="ignore"):
                return judge(wanted, got, None if is_index else self.kernel.tolerance)
        except (ValueError, TypeError, UnsupportedOperation) as error:
            raise self.reference.where.error(
                f"what {self.reference} returns does not fit the output {self.kernel.outputs[name]}: {error}"
            ) from None


def _is_choice(result: Any, choice: TopK) -> bool:
    return isinstance(result, TopK) and result.is_same_choice(choice)
