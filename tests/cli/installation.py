"""Installs Kernelgate in a virtual environment that borrows this one's dependencies, so nothing is downloaded."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

from tests.support import ROOT, Ran

PROJECT_FILES = (
    "pyproject.toml",
    "README.md",
    "LICENSE",
    ".gitignore",
    "contract.yaml",
    "examples/github-workflow.yml",
)
PROJECT_FOLDERS = ("contract", "kernels", "references", "controls")


def copy_project(folder):
    for name in PROJECT_FOLDERS:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in PROJECT_FILES:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    return folder


def build(project, target):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", target], cwd=project, check=True)
    return next((project / "dist").glob("*.whl" if target == "wheel" else "*.tar.gz"))


@dataclass
class Installation:
    folder: Path

    def shell(self, command, cwd):
        """Standard error is merged into standard output, as on a terminal."""
        environment = {key: value for key, value in os.environ.items() if not key.startswith(("PYTEST_", "PYTHON"))}
        environment["PATH"] = f"{self.folder / 'bin'}{os.pathsep}{environment['PATH']}"
        script = f'pytest() {{ python -m pytest "$@"; }}\nexec 2>&1\n{command}'
        done = subprocess.run(["bash", "-c", script], cwd=cwd, env=environment, capture_output=True, text=True)
        return Ran(done.returncode, done.stdout, done.stderr)


def install(folder, requirement):
    venv.create(folder, symlinks=True)
    ours = Path(sysconfig.get_path("purelib"))
    theirs = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    # Links, because CUDA's library finder does not follow a .pth file.
    # An editable Kernelgate is left behind, and so is Hypothesis, whose plugin slows each start of pytest.
    for entry in ours.iterdir():
        if not re.search("kernelgate|hypothesis|^contract$|^__pycache__$", entry.name):
            (theirs / entry.name).symlink_to(entry)
    pip = [folder / "bin" / "python", "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--no-compile", "--no-cache-dir", requirement], cwd=folder, check=True)
    return Installation(folder)
