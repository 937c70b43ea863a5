"""What a Dask worker does. A task depends on nothing but its arguments, so a lost one can be run again anywhere."""

import dataclasses
import json
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contract.checking import Run, check
from contract.cluster.parcel import Parcel
from contract.devices.probe import choose_machine
from contract.errors import short_path
from contract.mutation.campaign import Campaign, Wanted
from contract.report.display import Silent
from contract.report.stored import report_json
from contract.runner.selection import Selection
from contract.runner.shards import Shard
from contract.spec.load import load_contract

# A worker has one GPU, however many threads Dask gives it.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Order:
    parcel: Parcel
    backend: str
    selection: Selection
    seed: int
    jobs: int | None
    timeout: float | None
    program: str = "kernelgate run"


def check_shard(order: Order, shard: Shard) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The shard's JSON report, and its reproducers by their paths in it."""
    with _ONE_AT_A_TIME, tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        run, root = _run_of(order)
        selection = dataclasses.replace(order.selection, shard=shard)
        report = check(dataclasses.replace(run, selection=selection, reproducers=Path(folder)), Silent())
        reproducers = {short_path(file): file.read_bytes() for file in Path(folder).iterdir()}
        return json.loads(_with_the_senders_paths(report_json(report), root, order.parcel)), reproducers


def mutate_shard(order: Order, shard: Shard, wanted: Wanted) -> list[dict[str, Any]]:
    with _ONE_AT_A_TIME:
        run, root = _run_of(order)
        tried = Campaign(run, Silent(), wanted, shard).try_mutants()
        return json.loads(_with_the_senders_paths(json.dumps([vars(each) for each in tried]), root, order.parcel))


def _run_of(order: Order) -> tuple[Run, Path]:
    root = order.parcel.unpack()
    loaded, machine = load_contract(root / order.parcel.contract), choose_machine(order.backend)
    return Run(loaded, machine, order.selection, order.seed, order.jobs, order.timeout, order.program), root


def _with_the_senders_paths(document: str, root: Path, parcel: Parcel) -> str:
    for spelling in (str(root), short_path(root)):
        document = document.replace(json.dumps(spelling)[1:-1], json.dumps(str(parcel.root))[1:-1])
    return document
