import json

import jsonschema
import pytest
import yaml

from tests.support import ROOT, kernelgate

STARTER = ROOT / "contract" / "starter" / "project" / "contract.yaml"
CONTRACTS = [ROOT / "contract.yaml", STARTER, *sorted(ROOT.glob("tests/gates/faults/*/contract.yaml"))]


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(kernelgate(ROOT, "schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("file", CONTRACTS, ids=lambda file: file.parent.name)
def test_it_accepts(validator, file):
    assert [error.message for error in validator.iter_errors(yaml.safe_load(file.read_text()))] == []


@pytest.mark.parametrize("word", ["sets:", "controls:", "shapes:", "grid:", "tile:", "expect:", "bound"])
def test_it_rejects_a_misspelling(validator, word):
    misspelt = STARTER.read_text().replace(word, word[0] + word)
    assert not validator.is_valid(yaml.safe_load(misspelt))
