"""Reads contract.yaml into a Contract, or raises NoVerdict with the file, the line and the likely fix."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from contract.errors import unknown
from contract.spec.build import build_kernel
from contract.spec.document import Document, read_document
from contract.spec.fields import KernelEntry, Written, find_kernel, kernel_entry
from contract.spec.model import Contract, Control, Equivalent, Kernel, KernelSet
from contract.spec.names import check_names
from contract.spec.paths import file_or_installed
from contract.spec.schema import check_schema
from contract.spec.targets import target_problem
from contract.spec.validate import validate_kernel, validate_pair

_NAME = re.compile(r"[^/\x00-\x1f\x7f-\x9f\u2028\u2029]{1,200}")


def load_contract(file: Path) -> Contract:
    document = read_document(file)
    check_schema(document)
    return build_contract(document)


def build_contract(document: Document) -> Contract:
    """From a document that fits the schema."""
    root = Written(document, (), document.data)
    targets = _targets(root["targets"])
    sets = root["sets"]
    for set_name, entry in sets.items():
        for name, written in [(set_name, entry), *entry["kernels"].items(), *entry["controls"].items()]:
            if not _NAME.fullmatch(name):
                raise written.where.error(f"{name[:60]!r} cannot be a name: use 1 to 200 characters, and no /")
    kernels = {name: _kernels(sets, name, targets) for name in sets.value}
    return Contract(
        document.file,
        {name: KernelSet(name, kernels[name], _controls(sets, name, kernels, targets)) for name in sets.value},
        tuple(each for entry in root["equivalent"].one_or_many() for each in _equivalents(entry, sets)),
    )


def _equivalents(entry: Written, sets: Written) -> Iterator[Equivalent]:
    file = file_or_installed(entry["file"].value, entry["file"].where)
    for name in entry["sets"].one_or_many():
        if name.value not in sets.value:
            raise name.where.error(unknown("set", name.value, sets.value))
    for old, written in entry["replace"].items():
        for new in written.one_or_many():
            yield Equivalent(file, old, new.value, entry["reason"].value, tuple(entry["sets"].value or ()), new.where)


def _targets(written: Written) -> tuple[str, ...]:
    targets = []
    for item in written.one_or_many():
        for target in item.value.replace(",", " ").split():
            if problem := target_problem(target):
                raise item.where.error(problem)
            targets.append(target)
    return tuple(dict.fromkeys(targets))


def _built(entry: KernelEntry, targets: tuple[str, ...], *, is_control: bool = False) -> Kernel:
    kernel = build_kernel(entry, targets, is_control=is_control)
    check_names(kernel)
    validate_kernel(kernel, entry)
    return kernel


def _kernels(sets: Written, set_name: str, targets: tuple[str, ...]) -> dict[str, Kernel]:
    entries = {name: kernel_entry(sets, set_name, own) for name, own in sets[set_name]["kernels"].items()}
    alone = {name: _built(entry, targets) for name, entry in entries.items()}
    return {name: _paired(alone[name], entry, alone) for name, entry in entries.items()}


def _paired(kernel: Kernel, entry: KernelEntry, kernels: dict[str, Kernel]) -> Kernel:
    written = entry["same_as"]
    if written.value is None:
        return kernel
    name = written.value.removeprefix(f"{kernel.set}/")
    if name == kernel.name:
        if entry.is_inherited("same_as"):
            return kernel
        raise written.where.error(f"`{name}` is always the same as itself; name the other form")
    if name not in kernels and entry.is_inherited("same_as"):
        raise entry.own.where.error(
            f"`{kernel.name}` inherits `same_as: {name}`, which is not in its set; name another, or add `same_as: null`"
        )
    if name not in kernels:
        raise written.where.error(f"in the set `{kernel.set}`: {unknown('kernel', name, kernels)}")
    validate_pair(kernel, kernels[name], written)
    return replace(kernel, same_as=kernels[name])


def _controls(
    sets: Written, set_name: str, kernels: dict[str, dict[str, Kernel]], targets: tuple[str, ...]
) -> dict[str, Control]:
    controls = {}
    for name, own in sets[set_name]["controls"].items():
        if name in kernels[set_name]:
            raise own.where.error(f"`{name}` is already a kernel of this set; rename the control")
        if not own.value.keys() - {"of", "expect", "by"}:
            raise own.where.error(f"`{name}` plants no bug; give it `replace`, or a kernel field to override")
        clean_set, clean = find_kernel(sets, set_name, own["of"])
        entry = kernel_entry(sets, set_name, own)
        partners = kernels[clean_set if entry.is_inherited("same_as") else set_name]
        planted = _paired(_built(entry, targets, is_control=True), entry, partners)
        controls[name] = Control(planted, kernels[clean_set][str(clean.path[-1])], own["expect"].value, own["by"].value)
    return controls
