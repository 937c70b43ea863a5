import re
import shlex

import pytest

import contract
from contract.spec.check_names import CHECK_NAMES
from tests.support import ROOT, kernelgate, needs_nvcc

README = (ROOT / "README.md").read_text()
EXAMPLE = ROOT / "tests" / "launchers" / "host" / "cases" / "refused-launch-is-ignored"


@needs_nvcc
@pytest.mark.parametrize(
    "session", re.findall(r"```console\n\$ kernelgate (.*?)```", README, re.S), ids=["failure", "fix"]
)
def test_the_readme_shows_real_output(session, tmp_path):
    command, *shown = session.splitlines()
    arguments = [ROOT / word if word.startswith("tests/") else word for word in shlex.split(command)]
    printed = kernelgate(tmp_path, *arguments, "--backend", "cpu", "--jobs", 1).stdout.splitlines()
    assert [line for line in shown if line not in printed] == []


def test_the_readme_shows_the_fix_that_it_runs():
    fix = re.findall(r"```cuda\n(.*?)```", README, re.S)[-1]
    source = (EXAMPLE / "kernel.cu").read_text()
    assert [line for line in fix.splitlines() if line not in source] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = (line for line in README.splitlines() if "pytest -n" in line)
    assert command.rpartition(" && ")[2] in (ROOT / ".ci/run").read_text().splitlines()


def test_every_link_of_the_readme_leads_somewhere():
    """MkDocs checks the links of the other pages."""
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", README)
    assert [target for target in targets if not (ROOT / target).exists()] == []


@pytest.mark.parametrize(("page", "names"), [("failures.md", CHECK_NAMES), ("api.md", contract.__all__)])
def test_each_check_and_public_name_has_a_heading(page, names):
    headings = " ".join(re.findall(r"^## (.*)", (ROOT / "docs" / page).read_text(), re.M)).split()
    assert [name for name in names if name not in headings] == []
