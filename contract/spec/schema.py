"""The keys of contract.yaml and their types, the words for a mistake in them, and the JSON Schema for editors."""

import ast
import inspect
import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from contract.errors import NoVerdict, unknown
from contract.spec.check_names import CheckName
from contract.spec.document import Document, KeyPath

Scalar = bool | int | float | str
Text = Annotated[str, Field(min_length=1, pattern=r"\S")]
Size = Annotated[int, Field(ge=0, lt=2**63)]
Positive = Annotated[int, Field(ge=1, lt=2**63)]
Allowance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Extent = int | str | list[int | str]
Shape = dict[str, Size]
_WANTED = {
    "bool_type": "true or false",
    "dict_type": "a mapping",
    "float_type": "a number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_type": "a mapping",
    "string_type": "text",
}


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class LaunchFields(Fields):
    entry: Text
    """The kernel's name, such as `gemv` or `gemm<768>`. An expression in braces is filled in: `gemm<{k}>`."""
    grid: Extent
    """One to three expressions."""
    block: Extent
    """One to three expressions."""
    args: Scalar | list[Scalar | None] = ""
    """Tensors, expressions, `None` and `struct(...)`, in the entry's order."""
    shared: int | str = 0
    """Bytes of dynamic shared memory."""
    cluster: Extent | None = None
    """The blocks of a cluster, as one to three expressions."""


class CallFields(Fields):
    call: Text
    """A host function of the first source, such as `gemv` or `ops::gemv<__half>`. It makes its own launches."""
    args: Scalar | list[Scalar | None] = ""
    """As for an entry, and `stream`."""


def _kind_of_step(value: Any) -> str:
    return "a call" if isinstance(value, dict) and "call" in value else "a launch"


# Told apart by a key, so that a mistake in one is not also reported as a mistake in the other.
Step = Annotated[
    Annotated[LaunchFields, Tag("a launch")] | Annotated[CallFields, Tag("a call")], Discriminator(_kind_of_step)
]


class DimFields(Fields):
    tile: Positive | None = None
    """The size at which the kernel starts another block or loop pass."""
    step: Positive = 1
    """Valid sizes are multiples of this."""
    min: Size | None = None
    """The least valid size. Default: `step`."""
    max: Positive | None = None
    """The greatest valid size."""


class ToleranceFields(Fields):
    atol: Allowance | None = None
    rtol: Allowance | None = None
    ulp: Allowance | None = None


class LayoutFields(Fields):
    stride: Text | None = None
    """The name of a scalar that holds the elements from one vector of the last dim to the next."""
    align: Literal[1, 2, 4, 8, 16, 32, 64, 128] | None = None
    """The least alignment, in bytes, that callers promise."""
    overlaps: Text | None = None
    """For an output: an input whose memory it may be given."""
    packed: Text | None = None
    """For a ragged tensor whose rows lie end to end: the name of their offsets, `i32[rows + 1]`."""
    paged: Text | None = None
    """For a ragged tensor that lies in a pool of pages: the name of the page table."""
    page: Positive | Text | None = None
    """The positions in a page, as an expression."""
    stale: Literal["nan", "finite"] | None = None
    """What lies past a row's length and in unused pages. Default: `nan`."""


class ChunksFields(Fields):
    along: Text
    """The dim along which a sequence is cut."""
    context: Text | None = None
    """The dim whose last positions those are. Each piece sees it up to its own end."""
    state: Text | list[Text] | dict[str, Text] | None = None
    """Tensors that are carried from piece to piece: in place, or as `input: output`."""


class KernelFields(Fields):
    like: Text | None = None
    """Another kernel (`name` or `set/name`) whose fields are the defaults."""
    source: Text | Annotated[list[Text], Field(min_length=1)] | None = None
    """A .cu or .ptx file. For a `call` or an extension, also a list of .cu, .cpp and .cc files."""
    defines: dict[str, Scalar | None] | None = None
    """Preprocessor macros."""
    flags: str | list[str] | None = None
    """More compiler flags."""
    include: Text | list[Text] | None = None
    """Folders to search for headers."""
    arrays: Literal["torch", "cupy", "numpy"] | None = None
    """The library whose arrays the launcher gets. With a `source`, `torch` builds it as an extension."""
    reference: Text | None = None
    """`file.py:name`: the formula in NumPy."""
    rule: Text | None = None
    """`file.py:name`: a function that asserts on inputs and outputs."""
    inputs: dict[str, Text] | None = None
    """`name: TYPE[dims]`, optionally followed by `= values`."""
    outputs: dict[str, Text] | None = None
    """`name: TYPE[dims]`, optionally followed by `= zeros`."""
    scratch: dict[str, Text] | None = None
    """`name: TYPE[dims]`, optionally followed by `= zeros`."""
    derived: dict[str, Text] | None = None
    """`name: TYPE[dims] = file.py:name`: what callers compute from the inputs before the call."""
    unordered: dict[str, Text] | None = None
    """Outputs whose bytes may differ between runs, each with its reason."""
    batch: Text | None = None
    """The dim along which results are independent. Default: `rows`."""
    params: dict[str, Scalar | Annotated[list[Scalar], Field(min_length=1)]] | None = None
    """Scalars by name. A list is a set of options; the first is the default."""
    launch: Text | Step | Annotated[list[Step], Field(min_length=1)] | None = None
    """One launch or call, a list of them, or a Python launcher as `file.py:name`."""
    setup: Text | Step | list[Step] | None = None
    """Like `launch`, and runs before it: work on the weights alone."""
    shapes: list[Shape] | None = None
    """Sizes checked on every backend."""
    served: list[Shape] | None = None
    """Real model sizes, checked on a GPU."""
    over_cap: list[Shape] | None = None
    """Shapes for the `over_cap` check."""
    dims: dict[str, DimFields | None] | None = None
    """The dims to vary, and their valid sizes."""
    require: Text | list[Text] | None = None
    """Expressions that every derived shape and option combination satisfies."""
    skip: Text | None = None
    """The routing input. The kernel takes a scalar `skip`: an expert whose outputs it leaves alone, or -1."""
    live: Text | None = None
    """The count of rows in use, where the others are padding: a new scalar's name, or an integer input of size 1."""
    layout: dict[str, LayoutFields] | None = None
    """By tensor, the other places in memory that the kernel must serve or its launcher refuse."""
    ragged: dict[str, Text] | None = None
    """Each dim whose size differs from row to row, with a name for its lengths, `i32[rows]`."""
    chunks: ChunksFields | None = None
    """Promises that a sequence fed in pieces gives the bytes that it gives whole."""
    streams: list[Literal["side", "graph", "concurrent"]] | None = None
    """How callers may run it: on a side stream, from a CUDA graph, or twice at once."""
    same_as: Text | None = None
    """A kernel of the set whose bytes this one must equal."""
    known: dict[CheckName, Text] | None = None
    """Checks that are known to fail, each with its reason. They must keep failing."""
    waive: dict[CheckName, Text] | None = None
    """Checks that are not run, each with its reason."""
    assume: dict[str, Scalar] | None = None
    """Arithmetic looser than fp32: `tanh: approx`, `sin: approx`, `sum_bits: 13`."""
    subnormals: Literal["flushable", "kept"] | None = None
    """`kept` promises that no subnormal input, scale, product or sum is flushed to zero."""
    tolerance: ToleranceFields | None = None
    """`atol` and `rtol`, or `ulp`, for a formula whose bound cannot be derived."""


class ControlFields(KernelFields):
    of: Text
    """The kernel in which the bug is planted."""
    expect: CheckName
    """The check that must catch it."""
    replace: dict[str, str | int | float] | None = None
    """Text of the source, its local headers or the launcher's Python, each found once, and what takes its place."""
    file: Text | None = None
    """The end of the path of the file that `replace` changes, where several have the text."""
    by: Literal["crash", "timeout", "launch"] | None = None
    """Lets a crash, a time-out or a refused launch count as catching it."""


class SetFields(Fields):
    kernels: Annotated[dict[str, KernelFields], Field(min_length=1)]
    controls: dict[str, ControlFields] | None = None


class EquivalentFields(Fields):
    file: Text
    replace: dict[str, str | Annotated[list[str], Field(min_length=1)]]
    """Text found exactly once in the file, and what the mutant, or each of several, makes of it."""
    reason: Text
    sets: list[Text] | None = None
    """Where it holds. Default: in every set."""


class ContractFields(Fields):
    """A Kernelgate contract. Top-level keys that start with `x-` are ignored, to hold YAML anchors."""

    version: Literal[1]
    targets: Text | list[Text] | None = None
    """Architectures for `limits`, such as sm_90. Default: the one the run is on."""
    sets: Annotated[dict[str, SetFields], Field(min_length=1)]
    equivalent: list[EquivalentFields] | None = None
    """Mutants that `kernelgate mutate` need not catch, because they are no bugs."""


def _docstrings(model: type[Fields]) -> dict[str, str]:
    """By key. Pydantic's `use_attribute_docstrings` would read them at the start of every command."""
    found = {}
    for each in model.__mro__[: model.__mro__.index(Fields)]:
        for pair in itertools.pairwise(ast.iter_child_nodes(ast.parse(inspect.getsource(each)).body[0])):
            match pair:
                case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                    found[key] = inspect.cleandoc(text)
    return found


class _Described(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> Any:
        described = super().model_schema(schema)
        for key, text in _docstrings(schema["cls"]).items():
            described["properties"][key]["description"] = text
        return described


def json_schema() -> dict[str, Any]:
    made = ContractFields.model_json_schema(schema_generator=_Described)
    # The two mean the same here, and the released schema has only the second.
    schema = json.loads(json.dumps(made).replace('"oneOf"', '"anyOf"'))
    extras = {"title": "Kernelgate contract", "patternProperties": {"^x-": {}}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, **extras}


def check_schema(document: Document) -> None:
    data = document.data
    if not isinstance(data, dict):
        raise document.at(()).error("a contract is a mapping that starts with `version: 1` and `sets:`")
    version = data.get("version", 1)
    if type(version) is not int or version != 1:
        raise document.at(("version",)).error(
            f"this Kernelgate reads `version: 1`, and the file says {json.dumps(version)}; "
            + ("remove the quotes" if version == "1" else "fix it, or upgrade")
        )
    try:
        ContractFields.model_validate({key: data[key] for key in data if not key.startswith("x-")})
    except ValidationError as error:
        raise _first_mistake(document, error.errors()) from None


def _first_mistake(document: Document, errors: Iterable[Mapping[str, Any]]) -> NoVerdict:
    found = [(_path_in(document.data, error["loc"]), error) for error in errors]
    # A misspelt key is also reported as a missing one, and each arm of a union complains at its own depth.
    path, error = min(found, key=lambda item: (item[1]["type"] != "extra_forbidden", -_depth(*item)))
    where, kind, got = document.at(path), error["type"], error["input"]
    name = next((f"`{key}`" for key in reversed(path) if isinstance(key, str)), "the contract")
    if kind == "extra_forbidden":
        if "a call" in error["loc"] and path[-1] in LaunchFields.model_fields:
            return where.error(f"a `call` makes its own launches, so it takes no `{path[-1]}`; remove one of the two")
        return where.error(_unknown_key(path, got))
    if kind == "missing":
        return where.error(f"{name} needs the key `{error['loc'][-1]}`; add it")
    if kind == "literal_error":
        choices = [word.strip("',") for word in error["ctx"]["expected"].split() if word != "or"]
        return where.error(unknown("check" if "bound" in choices else f"value of {name}:", str(got), choices))
    if kind in ("too_short", "string_too_short", "string_pattern_mismatch"):
        return where.error(f"{name} is empty; fill it in")
    shown = "nothing" if got is None else json.dumps(got)[:60]
    if kind in _WANTED:
        wanted = dict.fromkeys(_WANTED[e["type"]] for p, e in found if p == path and e["type"] in _WANTED)
        hint = "; write large numbers without commas" if _follows_a_comma(path) else ""
        return where.error(f"{name} must be {' or '.join(wanted)}, and here it is {shown}{hint}")
    return where.error(f"{name} {error['msg'].removeprefix('Input ')}, and here it is {shown}")


def _depth(path: KeyPath, error: Mapping[str, Any]) -> float:
    return len(path) + (0 if error["type"] in _WANTED else 0.5)


def _follows_a_comma(path: KeyPath) -> bool:
    return isinstance(path[-1], str) and path[-1].isdigit()


def _path_in(data: Any, location: Iterable[str | int]) -> KeyPath:
    """Pydantic's location without the names of union arms, which are not in the file."""
    path = []
    for step in location:
        if (isinstance(data, dict) and step in data) or (isinstance(data, list) and isinstance(step, int)):
            data = data[step]  # type: ignore[index]
            path.append(step)
    return tuple(path)


def _unknown_key(path: KeyPath, value: Any) -> str:
    key = str(path[-1])
    model = _model_at(path[:-1])
    fields = model.model_fields | (CallFields.model_fields if model is LaunchFields else {})
    if key not in fields and key in KernelFields.model_fields and len(path) != 5:
        return f"`{key}` is a field of a kernel and does not belong here; check its indentation"
    message = unknown("key", key, fields)
    if value is None and len(path) > 5:
        message += ' (inside { }, a comma ends the value: put quotes round a list such as "x, y")'
    return message


def _model_at(path: KeyPath) -> type[Fields]:
    match path:
        case ():
            return ContractFields
        case ("equivalent", _):
            return EquivalentFields
        case (_, _):
            return SetFields
        case (_, _, group, _):
            return ControlFields if group == "controls" else KernelFields
        case (_, _, _, _, "dims", *_):
            return DimFields
        case (_, _, _, _, "layout", _):
            return LayoutFields
        case (_, _, _, _, "chunks", *_):
            return ChunksFields
        case (_, _, _, _, "tolerance"):
            return ToleranceFields
    return LaunchFields
