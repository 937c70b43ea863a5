"""Drafts a contract and a reference from an entry's signature."""

import json
import keyword
import os
import re
from pathlib import Path

from contract.errors import NoVerdict, short_path, unknown
from contract.spec.sources import read_source
from contract.starter.arguments import Arguments, Slot
from contract.starter.files import SCHEMA_FILE
from contract.starter.signatures import Signature, code_of, signatures_in, split_list
from contract.starter.unfinished import TODO, UNWRITTEN_FORMULA

_CONTRACT = """\
# yaml-language-server: $schema={schema}
# Drafted from the entry's signature. Fill in each marked value: only the author knows it.
version: 1
sets:
  {set}:
    kernels:
      {name}:
        source: {source}
        reference: {reference}
        # TYPE[dims], such as f32[rows, n]. `rows` is the dim along which results are independent.
        # A pointer that is not const was sorted by its use: move it if the guess is wrong.
{tensors}
        launch:
{launch}
        # Small sizes, checked on every backend. A stride or a count can be an expression in `args` instead.
        shapes:
          - {{{shape}}}
        # The dims to vary, such as {dim}: {{tile: 32, step: 1}}. `rows` always varies; {{}} varies no other.
        dims: {todo}
    # Once the kernel passes, plant a bug to prove that the contract can fail.
    # controls:
    #   a-planted-bug:
    #     of: {name}
    #     replace: {{"text of the source": "the bug"}}
    #     expect: bound
"""
_REFERENCE = '''\
import numpy as np


def {function}({parameters}):
    """The formula in plain NumPy. It may also take any dim by name. Returns {outputs}."""
    {unwritten}
'''


def draft_files(source: Path, entry: str | None, contract: Path) -> dict[Path, str]:
    texts = _read(source)
    code = "\n".join(texts)
    own = list(signatures_in(texts[0]))
    signature = _choose(source, list(signatures_in(code)) if entry or not own else own, entry)
    values = _template_values(signature, entry)
    named_values = {each.name: value for each, value in zip(signature.template, values, strict=True) if each.name}
    arguments = Arguments(signature, named_values, code)
    name = signature.name.rpartition("::")[2]
    function = name + "_" * (keyword.iskeyword(name) or name == "np")
    reference = contract.with_name(f"{name}_reference.py")
    groups = {"inputs": arguments.inputs, "outputs": arguments.outputs, "params": arguments.params}
    groups["outputs"] = arguments.outputs or {"y": Slot(TODO, "no pointer seems to be written: move the output here")}
    contract_text = _CONTRACT.format(
        schema=SCHEMA_FILE,
        set=re.sub(r"[^\w-]", "-", source.stem).strip("-") or "main",
        name=name,
        source=_scalar(os.path.relpath(source, contract.parent)),
        reference=f"{reference.name}:{function}",
        tensors="\n".join(f"        {group}:\n{_lines(slots)}" for group, slots in groups.items() if slots),
        launch=_lines(_launch(signature, values, arguments, code)),
        shape=", ".join(f"{dim}: {TODO}" for dim in arguments.dims),
        dim=[*arguments.dims, "n"][1],
        todo=TODO,
    )
    reference_text = _REFERENCE.format(
        function=function,
        parameters=", ".join([*arguments.inputs, *arguments.params]),
        outputs=", ".join(arguments.outputs) or "the outputs",
        unwritten=UNWRITTEN_FORMULA,
    )
    return {contract: contract_text, reference: reference_text}


def _read(source: Path) -> list[str]:
    """The code of the file, and then of the local headers that it includes."""
    if source.suffix == ".ptx":
        raise NoVerdict(f"{short_path(source)}: PTX does not say what its pointers hold; draft from the .cu file")
    try:
        return [code_of(text) for text in read_source(source.absolute()).files.values()]
    except OSError as error:
        raise NoVerdict(f"cannot read {short_path(error.filename)}: {error.strerror}") from None


def _choose(source: Path, signatures: list[Signature], entry: str | None) -> Signature:
    names = list(dict.fromkeys(signature.name for signature in signatures))
    if not names:
        raise NoVerdict(f"{short_path(source)} defines no __global__ function; one that a macro makes is not seen")
    if entry:
        wanted = entry.partition("<")[0].strip().removeprefix("::")
        matching = [wanted] if wanted in names else [name for name in names if name.endswith(f"::{wanted}")]
        if not matching:
            raise NoVerdict(f"in {short_path(source)}: {unknown('entry', wanted, names)}")
        names = matching
    if len(names) > 1:
        raise NoVerdict(f"{short_path(source)} has {len(names)} entries; choose with --entry from {', '.join(names)}")
    return next(signature for signature in signatures if signature.name == names[0])


def _template_values(signature: Signature, entry: str | None) -> list[str]:
    written = re.search(r"<(.*)>", entry or "")
    given = split_list(written[1]) if written else []
    if len(given) > len(signature.template):
        raise NoVerdict(
            f"{signature.name} takes {len(signature.template)} template arguments, and --entry gives {len(given)}"
        )
    values: dict[str, str] = {}
    for position, each in enumerate(signature.template):
        # A default may name an earlier parameter, which means nothing outside the template.
        default = re.sub(r"\w+", lambda word: values.get(word[0], word[0]), each.default)
        values[each.name or f"#{position}"] = given[position] if position < len(given) else default or TODO
    return list(values.values())


def _launch(signature: Signature, values: list[str], arguments: Arguments, code: str) -> dict[str, Slot]:
    template = ", ".join(f"{each.type} {each.name}".strip() for each in signature.template)
    entry = signature.name + (f"<{', '.join(values)}>" if values else "")
    name = signature.name.rpartition("::")[2]
    host_launch = re.search(rf"\b{name}\s*(?:<[^;]*?>\s*)?(<<<[^;]*?>>>)", code)
    hint = f"; the host code has {' '.join(host_launch[1].split())}" if host_launch else ""
    launch = {
        "entry": Slot(_scalar(entry), template and f"template <{template}>"),
        "grid": Slot(TODO, f"one to three expressions, such as cdiv(rows, 4){hint}"),
        "block": Slot(TODO, "threads, such as 128 or 32, 4"),
    }
    if re.search(r"\bextern\s+__shared__|\b__shared__\s+extern", signature.body):
        launch["shared"] = Slot(TODO, "bytes of dynamic shared memory")
    return launch | {"args": Slot(_scalar(", ".join(arguments.args)))}


def _lines(slots: dict[str, Slot]) -> str:
    return "\n".join(
        f"          {key}: {slot.value}{slot.remark and f'  # {slot.remark}'}" for key, slot in slots.items()
    )


def _scalar(text: str) -> str:
    """Quoted unless YAML is sure to read it as it stands."""
    is_plain = re.fullmatch(r"[A-Za-z_.](?:[\w./<>(),-]|::| (?=\w))*", text)
    is_word = text.lower() in ("yes", "no", "on", "off", "true", "false", "null")
    return text if is_plain and not is_word else json.dumps(text, ensure_ascii=False)
