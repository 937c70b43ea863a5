"""What a command imports before it answers. The time that this takes is measured in benchmarks/."""

import re
import subprocess
import sys

import pytest

from tests.support import COMMAND, ROOT, write_project

THE_CHECKER = {"contract.gates", "contract.runner", "contract.compile", "contract.emulator", "cuda", "llvmlite", "rich"}


def imported(folder, *arguments, command=COMMAND):
    done = subprocess.run(
        [command[0], "-X", "importtime", *command[1:], *arguments], cwd=folder, capture_output=True, text=True
    )
    names = set(re.findall(r"^import time:.*\| +(\S+)$", done.stderr, re.M))
    assert "typer" in names
    return done, names


@pytest.mark.parametrize("command", [COMMAND, [sys.executable, str(ROOT / "run_contract.py")]])
def test_help_imports_nothing_that_checks(tmp_path, command):
    done, names = imported(tmp_path, "--help", command=command)
    assert done.returncode == 0 and "Usage:" in done.stdout
    assert not names & {*THE_CHECKER, "numpy", "yaml"}


def test_a_listing_is_kept_until_a_file_of_the_contract_changes(tmp_path):
    controls = {"adds": {"of": "scale", "expect": "bound", "replace": {"* w[i]": "+ w[i]"}}}
    folder = write_project(tmp_path, controls=controls)
    (first, _), (second, names) = imported(folder, "list"), imported(folder, "list")
    assert "control  adds" in first.stdout and second.stdout == first.stdout
    assert not names & {*THE_CHECKER - {"contract.compile"}, "numpy", "yaml"}
    (folder / "kernel.cu").write_text("")
    assert "the text to replace" in imported(folder, "list")[0].stderr


@pytest.mark.parametrize(
    ("fields", "message", "more"),
    [({"sauce": "kernel.cu"}, "unknown key 'sauce'", {"numpy"}), ({"inputs": {"x": "f33[n]"}}, "unknown type", set())],
)
def test_a_mistake_in_the_contract_does_not_wait_for_the_checker(tmp_path, fields, message, more):
    done, names = imported(write_project(tmp_path, {"scale": fields}), "run", "--json", "report.json")
    assert done.returncode == 2 and message in done.stderr
    assert not names & (THE_CHECKER | more)
