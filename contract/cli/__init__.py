"""The `kernelgate` command."""

from contract.cli.app import main, run_contract

__all__ = ["main", "run_contract"]
