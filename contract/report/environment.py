"""What a run was made with, for the receipt."""

import contextlib
import re
import subprocess
from pathlib import Path

import contract
from contract.compile import nvrtc
from contract.devices.probe import Machine
from contract.errors import short_path


def describe_environment(machine: Machine, contract_file: Path) -> dict[str, str]:
    return {
        "kernelgate": contract.__version__,
        "contract": short_path(contract_file),
        "commit": commit_of(contract_file.parent),
        "arch": machine.arch,
        "driver": f"{_driver_release()}CUDA {machine.driver}" if machine.driver else "none",
        "compiler": "NVRTC {}.{}".format(*nvrtc.version()),
    }


def _driver_release() -> str:
    with contextlib.suppress(OSError):
        if match := re.search(r"\d+\.\d+(\.\d+)?", Path("/proc/driver/nvidia/version").read_text()):
            return f"{match[0]}, "
    return ""


def commit_of(folder: Path) -> str:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()

    try:
        head = git("rev-parse", "HEAD")
        return head + (", with uncommitted changes" if git("status", "--porcelain", "--untracked-files=no") else "")
    except (OSError, subprocess.SubprocessError):
        return "none"
