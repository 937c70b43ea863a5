"""Sorts an entry's parameters into tensors, dims and params, as far as their C++ types tell."""

import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from contract.spec.tensors import ROWS
from contract.starter.signatures import Declaration, Signature, aliases_in, closing, declarations, fields_of
from contract.starter.unfinished import TODO

_SPELLINGS = {
    "f32": r"float[1-4]?",
    "f64": r"double[1-4]?",
    "f16": r"(__)?half2?|Half",
    "bf16": r"(__)?nv_bfloat162?|BFloat16",
    "e4m3": r"__nv_fp8(x[24])?_e4m3",
    "e5m2": r"__nv_fp8(x[24])?_e5m2",
    "i8": r"int8_t|(signed )?char[1-4]?",
    "u8": r"uint8_t|unsigned char|uchar[1-4]",
    "i16": r"int16_t|short( int)?",
    "u16": r"uint16_t|unsigned short( int)?",
    "i32": r"int32_t|(signed )?int",
    "u32": r"uint32_t|uint|unsigned( int)?",
    "i64": r"int64_t|ssize_t|ptrdiff_t|long( long)?( int)?",
    "u64": r"uint64_t|size_t|unsigned long( long)?( int)?",
    "bool": r"bool",
}
_TENSOR_TYPES = {"f32", "f16", "bf16", "e4m3", "e5m2", "i8", "u8", "i32", "i64"}
_VECTOR = re.compile(r"(u?int|float|double)([2-4])|(dim)(3)")
_ROW_COUNT = re.compile(r"(n_?|num_?)?(rows|tokens)", re.I)
_RESERVED = {"module", "np", "cdiv", "min", "max", "struct", TODO, *_SPELLINGS}
MAX_NESTING = 8
MAX_ARRAY_FIELD = 16


@dataclass(frozen=True)
class Slot:
    """One line of the draft."""

    value: str
    remark: str = ""


class Arguments:
    def __init__(self, signature: Signature, template_values: Mapping[str, str], code: str) -> None:
        self.inputs: dict[str, Slot] = {}
        self.outputs: dict[str, Slot] = {}
        self.params: dict[str, Slot] = {}
        self.dims = [ROWS]
        self._code, self._body = code, signature.body
        self._names: set[str] = set()
        self._aliases = aliases_in(code) | {name: declarations(text)[0] for name, text in template_values.items()}
        self.args = [
            self._argument(replace(each, name=each.name or f"arg{position}"), depth=0)
            for position, each in enumerate(signature.parameters, 1)
        ]

    def _argument(self, written: Declaration, depth: int) -> str:
        """Its text in `args`. `depth` counts the structs around it."""
        declared = self._resolved(written)
        if declared.extents and depth:
            return self._array_field(declared, depth)
        if declared.pointers or declared.extents:
            return self._tensor(declared, written)
        if vector := _VECTOR.fullmatch(declared.type):
            element, count = (vector[1], int(vector[2])) if vector[1] else ("uint", 3)
            return self._struct([Declaration(f"{declared.name}_{axis}", element) for axis in "xyzw"[:count]], depth)
        if type := _type_name(declared.type):
            return self._scalar(declared, type, is_field=depth > 0)
        if depth < MAX_NESTING and (fields := fields_of(declared.type, self._code)):
            return self._struct(fields, depth)
        name = self._new_name(declared.name)
        self.params[name] = Slot(TODO, f"{written.type}: a number; if it is a struct, write struct(...) in `args`")
        return name

    def _resolved(self, declared: Declaration) -> Declaration:
        for _ in range(MAX_NESTING):
            if alias := self._aliases.get(declared.type):
                pointers, is_const = declared.pointers + alias.pointers, declared.is_const and not alias.pointers
                declared = replace(declared, type=alias.type, pointers=pointers, is_const=is_const or alias.is_const)
        return declared

    def _struct(self, fields: list[Declaration], depth: int) -> str:
        return f"struct({', '.join(self._argument(field, depth + 1) for field in fields)})"

    def _array_field(self, declared: Declaration, depth: int) -> str:
        count, inner = declared.extents[0], declared.extents[1:]
        if not count.isdigit() or int(count) > MAX_ARRAY_FIELD:
            return f"struct({TODO})"
        elements = [replace(declared, name=f"{declared.name}{at}", extents=inner) for at in range(int(count))]
        return self._struct(elements, depth)

    def _scalar(self, declared: Declaration, type: str, *, is_field: bool) -> str:
        is_size = type[0] in "iu"
        is_rows = is_size and _ROW_COUNT.fullmatch(declared.name) and ROWS not in self._names
        name = ROWS if is_rows else self._new_name(declared.name)
        self._names.add(name)
        if not is_size:
            self.params[name] = Slot(TODO, "[false, true] tries both" if type == "bool" else declared.type)
        elif not is_rows:
            self.dims.append(name)
        if not is_field or type == "bool":
            return name
        return f"{type}({name})" if type[0] in "iu" or type in ("f32", "f64") else f"u16({TODO})"

    def _tensor(self, declared: Declaration, written: Declaration) -> str:
        name, type = self._new_name(declared.name), _type_name(declared.type)
        if type not in _TENSOR_TYPES or declared.pointers + len(declared.extents) > 1:
            type = TODO
        remark = f"{'const ' * written.is_const}{written.type}{'*' * written.pointers}"
        use = "read" if declared.is_const else _use_of(declared.name, self._body)
        if use != "written":
            values = "; ids need `= route(experts)` or `= integers(lo, hi)`" * (type in ("i32", "i64"))
            self.inputs[name] = Slot(f"{type}[{TODO}]", remark + values)
        if use != "read":
            self.outputs[name] = Slot(f"{type}[{TODO}]", remark + ", updated in place" * (use == "updated"))
        return name

    def _new_name(self, name: str) -> str:
        name = name or "field"
        while keyword.iskeyword(name) or name in _RESERVED or name in self._names or name == ROWS:
            name += "_"
        self._names.add(name)
        return name


def _type_name(cpp_type: str) -> str | None:
    return next((name for name, spellings in _SPELLINGS.items() if re.fullmatch(spellings, cpp_type)), None)


def _use_of(pointer: str, body: str) -> str:
    """read, written or updated. A wrong guess is safe: the checks `inputs` and `written` find it out."""
    body = re.sub(rf"\b{pointer}\s*\+=[^;]*;|\bconst\b[^;=]*\*[^;=]*=[^;]*;", ";", body)
    uses = set()
    for match in re.finditer(rf"(&\s*)?\b{pointer}\b\s*(\[)?", body):
        after = body[closing(body, match.end() - 1) + 1 :] if match[2] and not match[1] else None
        store = re.match(r"\s*(?:\.\w+\s*)?([-+*/|&^]?)=(?!=)", after or "")
        uses |= {"written"} if after is None or store else {"read"}
        uses |= {"read"} if store and store[1] else set()
    return "updated" if len(uses) == 2 else uses.pop() if uses else "written"
