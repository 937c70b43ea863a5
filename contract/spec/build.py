"""Turns a kernel's written fields into a Kernel record."""

import contextlib
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from contract.errors import NoVerdict, short_path
from contract.numerics import check_assumptions
from contract.spec.expressions import Expression, parse_expression, parse_expressions
from contract.spec.fields import KernelEntry, Written
from contract.spec.files import launcher_files
from contract.spec.functions import Function, parse_function
from contract.spec.model import CallSpec, Dim, Kernel, LaunchSpec, Steps
from contract.spec.paths import existing_file, relative_to_contract
from contract.spec.replacements import Replacement
from contract.spec.sequences import with_sequences, with_shapes_resolved
from contract.spec.sources import ARCH_FLAG, Source, read_source, with_headers
from contract.spec.storage import Layout
from contract.spec.tensors import DEFAULT_BATCH, Tensor, parse_tensor

_PATH_FLAG = re.compile(r"(-I|--include-path=?|-isystem=?|-include=?|--pre-include=?)(.*)")


def build_kernel(entry: KernelEntry, targets: tuple[str, ...], *, is_control: bool = False) -> Kernel:
    for key in ("outputs", "launch", "shapes"):
        if not entry[key].value:
            raise entry[key].where.error(f"`{entry.name}` needs `{key}`; add it, or take it from another with `like`")
    if not entry["reference"].value and not entry["rule"].value:
        raise entry.own.where.error(f"`{entry.name}` needs a `reference` or a `rule`, written as file.py:name")
    batch = entry["batch"].value or DEFAULT_BATCH
    params = {param.as_name(name): _options(param) for name, param in entry["params"].items()}
    first = {**entry["shapes"].value[0], **{name: options[0] for name, options in params.items()}}

    def tensors(group: str) -> dict[str, Tensor]:
        return {item.as_name(name): _tensor(name, item, batch, first) for name, item in entry[group].items()}

    kernel = Kernel(
        set=entry.set,
        name=entry.name,
        where=entry.own.where,
        source=_source(entry),
        arrays=entry["arrays"].value,
        reference=_function(entry["reference"]),
        rule=_function(entry["rule"]),
        inputs=tensors("inputs"),
        outputs=tensors("outputs"),
        scratch=tensors("scratch"),
        derived=tensors("derived"),
        unordered=entry["unordered"].value or {},
        batch=batch,
        params=params,
        setup=_launcher(entry["setup"]),
        launch=_launcher(entry["launch"]),
        shapes=tuple(entry["shapes"].value),
        served=tuple(entry["served"].value or ()),
        over_cap=tuple(entry["over_cap"].value or ()),
        dims={name: _dim(name, dim) for name, dim in entry["dims"].items()},
        require=tuple(
            condition
            for item in entry["require"].one_or_many()
            for condition in parse_expressions(item.value, item.where)
        ),
        skip=entry["skip"].value,
        live=entry["live"].value and entry["live"].as_name(),
        layout={name: _layout(layout) for name, layout in entry["layout"].items()},
        streams=tuple(entry["streams"].value or ()),
        known={} if is_control else entry["known"].value or {},
        waive={} if is_control else entry["waive"].value or {},
        assume=_assumptions(entry["assume"]),
        keeps_subnormals=entry["subnormals"].value == "kept",
        tolerance=_tolerance(entry["tolerance"]),
        targets=targets,
        is_control=is_control,
    )
    return _with_replacements(with_shapes_resolved(with_sequences(kernel, entry)), entry)


def _with_replacements(kernel: Kernel, entry: KernelEntry) -> Kernel:
    """Each text is looked for in the source, then in the launcher's own Python, and last in what that runs."""
    file, source, edits = entry.own["file"], kernel.source, kernel.edits
    replacements = [
        Replacement(old, str(new.value), new.where, file.value) for old, new in entry.own["replace"].items()
    ]
    if not replacements:
        if file.value:
            raise file.where.error("`file` says where `replace` applies, and this control has no `replace`")
        return kernel
    own_files = launcher_files(kernel)
    for each in replacements:
        python = edits.texts_of(own_files)
        holders = {holder for holder, _ in each.places(python)}
        if source and (each.places(source.files) or not holders):
            source = source.edited(*each.made_in(source.files))
        elif source or not each.old or (len(holders) == 1 and not edits.pending):
            edits = edits.edited(*each.made_in(python))
        else:
            edits = replace(edits, pending=(*edits.pending, each))
    with _reading(entry["source"]):
        return replace(kernel, source=source and with_headers(source), edits=edits)


def _function(written: Written) -> Function | None:
    return None if written.value is None else parse_function(written.value, written.where)


def _tensor(name: str, written: Written, batch: str, values: dict[str, Any]) -> Tensor:
    tensor = replace(parse_tensor(name, written.value, written.where), batch=batch)
    with contextlib.suppress(KeyError, NoVerdict):  # validate.py has the words for a dim that is unknown
        sizes = {rows: tensor.dims[0]({**values, batch: rows}) for rows in (1, 2, 3, 1021)}
        if tensor.has_rows and any(size != rows * sizes[1] for rows, size in sizes.items()):
            return replace(tensor, is_per_row=False)
    return tensor


def _options(written: Written) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(item.value for item in written.one_or_many()))


def _dim(name: str, written: Written) -> Dim:
    step = written["step"].value or 1
    least = step if written["min"].value is None else written["min"].value
    dim = Dim(written["tile"].value, step, -(-least // step) * step, written["max"].value)
    if dim.max is not None and dim.max < dim.min:
        raise written.where.error(f"`{name}` has no valid size: its least is {dim.min} and its max is {dim.max}")
    return dim


def _layout(written: Written) -> Layout:
    page = written["page"]
    return Layout(**written.value | {"page": None if page.value is None else parse_expression(page.value, page.where)})


def _assumptions(written: Written) -> dict[str, Any]:
    try:
        check_assumptions(written.value or {})
    except ValueError as error:
        raise written.where.error(str(error)) from None
    return written.value or {}


def _tolerance(written: Written) -> dict[str, float] | None:
    if written.value is None:
        return None
    tolerance = {key: float(value) for key, value in written.value.items() if value is not None}
    if not tolerance or ("ulp" in tolerance and len(tolerance) > 1):
        raise written.where.error("a tolerance is either {atol, rtol} or {ulp}")
    return tolerance


def _launcher(written: Written) -> Steps:
    if isinstance(written.value, str):
        return parse_function(written.value, written.where)
    return tuple(_launch(item) for item in written.one_or_many())


def _launch(written: Written) -> LaunchSpec | CallSpec:
    def extent(key: str) -> tuple[Expression, ...]:
        sizes = parse_expressions(written[key].value, written[key].where)
        if not 1 <= len(sizes) <= 3:
            raise written[key].where.error(f"`{key}` takes one to three sizes, and here it has {len(sizes)}")
        return sizes

    def name(key: str) -> tuple[str | Expression, ...]:
        pieces = re.split(r"\{(.*?)\}", written[key].value.strip())
        return tuple(parse_expression(text, written[key].where) if i % 2 else text for i, text in enumerate(pieces))

    args, shared = written["args"], written["shared"]
    arguments = parse_expressions("" if args.value is None else args.value, args.where, argument=True)
    if written["call"].value:
        return CallSpec(name("call"), arguments, written.where)
    return LaunchSpec(
        entry=name("entry"),
        grid=extent("grid"),
        block=extent("block"),
        args=arguments,
        shared=parse_expression(shared.value or 0, shared.where),
        where=written.where,
        cluster=() if written["cluster"].value is None else extent("cluster"),
    )


def _source(entry: KernelEntry) -> Source | None:
    written = entry["source"]
    _check_launcher_fits(entry)
    if written.value is None:
        return None
    flags, folders, pre_includes = _flags(entry)
    main, *others = dict.fromkeys(existing_file(item.value, item.where) for item in written.one_or_many())
    sources, key = written.document.sources, repr((main, folders, pre_includes, flags, others))
    if key not in sources:
        with _reading(written):
            sources[key] = read_source(main, folders, pre_includes, flags, others)
    return sources[key]


@contextlib.contextmanager
def _reading(written: Written) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise written.where.error(f"cannot read {short_path(error.filename)}: {error.strerror}") from None


def _check_launcher_fits(entry: KernelEntry) -> None:
    """Which of `source`, `arrays` and the kinds of launch go together."""
    sources, arrays, where = entry["source"].one_or_many(), entry["arrays"].value, entry["launch"].where
    steps = [step.value for key in ("setup", "launch") for step in entry[key].one_or_many()]
    kinds = {"python" if isinstance(step, str) else "call" if "call" in step else "entry" for step in steps}
    if not sources and not arrays:
        raise entry.own.where.error(
            f"`{entry.name}` needs either a `source` (.cu or .ptx) or `arrays` (torch, cupy or numpy)"
        )
    if sources and arrays not in (None, "torch"):
        raise entry.own.where.error(
            f"`{entry.name}` needs either a `source` or `arrays: {arrays}`, and not both; only torch builds extensions"
        )
    if not sources and kinds != {"python"}:
        raise where.error("with `arrays` and no `source`, a launch is a Python launcher: write file.py:name")
    if arrays and "entry" in kinds:
        raise where.error("an extension makes its own launches: write a `call` or file.py:name, or remove `arrays`")
    if not arrays and "call" in kinds and len(kinds) > 1:
        raise where.error("where one step of `setup` and `launch` is a `call`, all must be; or split the kernel in two")
    if not arrays and "call" not in kinds and len(sources) > 1:
        raise entry["source"].where.error("an `entry` has one source; a list is for a `call` or for `arrays: torch`")
    for each in sources if arrays or "call" in kinds else ():
        if each.value.endswith(".ptx"):
            raise each.where.error("PTX holds no host code; launch it with `entry`, `grid` and `block`")


def _flags(entry: KernelEntry) -> tuple[list[str], list[Path], list[Path]]:
    """The compiler's flags, with those that name paths taken out: paths are relative to the contract."""
    written = entry["flags"]
    flags, pre_includes = [], []
    folders = [_folder(item.value, item) for item in entry["include"].one_or_many()]
    try:
        words = iter(shlex.split(written.value) if isinstance(written.value, str) else written.value or [])
    except ValueError as error:
        raise written.where.error(f"cannot split `flags`: {error}; write them as a list") from None
    for word in words:
        if match := _PATH_FLAG.fullmatch(word):
            path = match[2].strip() or next(words, "")
            if match[1].startswith(("-I", "--include-path", "-isystem")):
                folders.append(_folder(path, written))
            else:
                pre_includes.append(existing_file(path, written.where))
        elif ARCH_FLAG.match(word):
            raise written.where.error(f"`{word}` would override the architecture under test; list it in `targets`")
        else:
            flags.append(word)
    for name, macro in entry["defines"].items():
        text = str(macro.value).lower() if isinstance(macro.value, bool) else macro.value
        flags.append(f"-D{name}" if text is None else f"-D{name}={text}")
    return flags, folders, pre_includes


def _folder(text: str, written: Written) -> Path:
    folder = relative_to_contract(text, written.where)
    if not folder.is_dir():
        raise written.where.error(f"there is no folder {short_path(folder)}; paths are relative to the contract")
    return folder
