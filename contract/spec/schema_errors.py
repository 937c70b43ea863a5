"""Checks a document against the schema, and words the first mistake for the contract's author."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from contract.errors import NoVerdict, unknown
from contract.spec import schema
from contract.spec.document import Document, KeyPath

_WANTED = {
    "bool_type": "true or false",
    "dict_type": "a mapping",
    "float_type": "a number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_type": "a mapping",
    "string_type": "text",
}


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
        schema.ContractFields.model_validate({key: data[key] for key in data if not key.startswith("x-")})
    except ValidationError as error:
        raise _first_mistake(document, error.errors()) from None


def _first_mistake(document: Document, errors: Iterable[Mapping[str, Any]]) -> NoVerdict:
    found = [(_path_in(document.data, error["loc"]), error) for error in errors]
    # A misspelt key is also reported as a missing one, and each arm of a union complains at its own depth.
    path, error = min(found, key=lambda item: (item[1]["type"] != "extra_forbidden", -_depth(*item)))
    where, kind, got = document.at(path), error["type"], error["input"]
    name = next((f"`{key}`" for key in reversed(path) if isinstance(key, str)), "the contract")
    if kind == "extra_forbidden":
        if "a call" in error["loc"] and path[-1] in schema.LaunchFields.model_fields:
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
    fields = model.model_fields | (schema.CallFields.model_fields if model is schema.LaunchFields else {})
    if key not in fields and key in schema.KernelFields.model_fields and len(path) != 5:
        return f"`{key}` is a field of a kernel and does not belong here; check its indentation"
    message = unknown("key", key, fields)
    if value is None and len(path) > 5:
        message += ' (inside { }, a comma ends the value: put quotes round a list such as "x, y")'
    return message


def _model_at(path: KeyPath) -> type[schema.Fields]:
    match path:
        case ():
            return schema.ContractFields
        case ("equivalent", _):
            return schema.EquivalentFields
        case (_, _):
            return schema.SetFields
        case (_, _, group, _):
            return schema.ControlFields if group == "controls" else schema.KernelFields
        case (_, _, _, _, "dims", *_):
            return schema.DimFields
        case (_, _, _, _, "layout", _):
            return schema.LayoutFields
        case (_, _, _, _, "tolerance"):
            return schema.ToleranceFields
    return schema.LaunchFields
