"""`kernelgate run`, from a clone."""

from contract.cli import run_contract

if __name__ == "__main__":
    run_contract()
