import re
import shlex

import pytest

from tests.support import ROOT, kernelgate

README = (ROOT / "README.md").read_text()


@pytest.mark.parametrize(
    "session", re.findall(r"```console\n\$ kernelgate (.*?)```", README, re.S), ids=["failure", "fix"]
)
def test_the_readme_shows_real_output(session, tmp_path):
    command, *shown = session.splitlines()
    arguments = [ROOT / word if word.startswith("tests/") else word for word in shlex.split(command)]
    printed = kernelgate(tmp_path, *arguments, "--backend", "cpu", "--jobs", 1).stdout.splitlines()
    assert [line for line in shown if line not in printed and line != "..."] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = (line for line in README.splitlines() if "pytest -n" in line)
    assert command.rpartition(" && ")[2] in (ROOT / ".ci/run").read_text().splitlines()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_every_link_leads_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
