"""A kernel's digest: a hash of its outputs at the declared shapes, by which two runs or two backends are compared."""

from typing import NamedTuple

from contract.cases.case import Case, distinct
from contract.cases.shapes import Shapes
from contract.gates.harness import Harness
from contract.gates.tasks import Query


class Fingerprints(NamedTuple):
    outputs: str
    inputs: str


def digest_cases(shapes: Shapes) -> list[Case]:
    cases = [*shapes.declared, *shapes.options_at_many_rows]
    return distinct([*cases, *shapes.cancelling(cases)])


def _fingerprints(harness: Harness) -> Fingerprints:
    inputs = harness.inputs()
    return Fingerprints(harness.fingerprint_of(harness.run(inputs)), harness.fingerprint_of(inputs.tensors))


DIGEST = Query("digest", _fingerprints)
