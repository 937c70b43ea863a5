"""What docs/contributing.md says of the code."""

import ast
import os
import re
import shutil
from collections import Counter

from tests.support import ROOT, SCALE_CU, run, write_files, write_project

PAGE = (ROOT / "docs/contributing.md").read_text()
PACKAGE = ROOT / "contract"
EXAMPLES = dict(re.findall(r"<!-- file: (\S+) -->\n```python\n(.*?)```", PAGE, re.S))
TABLE_LINES = {
    "spec/check_names.py": ('"limits",', '"limits", "signs",'),
    "numerics/formats/__init__.py": ("def find", "from .int4 import INT4\nFORMATS[INT4.name] = INT4\ndef find"),
    "launchers/kinds.py": ("@func", "from .noisy import NoisyLauncher\nKINDS = (NoisyLauncher, *KINDS)\n@func"),
}


def test_a_check_a_format_and_a_launcher_are_added_as_shown(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "site/contract")
    write_files(copy, EXAMPLES)
    for name, (old, new) in TABLE_LINES.items():
        (copy / name).write_text((copy / name).read_text().replace(old, new))
    kernel = {"params": {"noisy": True}, "scratch": {"packed": "int4_g64[n, 64]"}}
    folder = write_project(tmp_path / "project", {"scale": kernel}, files={"kernel.cu": SCALE_CU})
    ran = run(
        folder,
        checks=["signs", "bound"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(copy.parent), os.environ.get("PYTHONPATH", "")])},
    )
    assert ran.failed("scale") == {"signs"}
    assert "`y` holds a negative zero" in ran.stdout
    assert "launching scale" in ran.stderr


def test_every_file_that_it_names_exists():
    named = set(re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", PAGE)) - set(EXAMPLES)
    assert len(named) > 20
    assert [name for name in named if not (PACKAGE / name).exists() and not (ROOT / name).exists()] == []


def test_no_two_classes_share_a_name():
    nodes = [node for file in PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
