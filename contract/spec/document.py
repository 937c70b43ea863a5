"""Reads a YAML file into plain data, remembering the line of every value.

PyYAML parses; the values are built here, because its YAML 1.1 rules would keep the last of two equal keys,
read `1e-6` as text and read `010` as eight.
"""

import codecs
import contextlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from contract.errors import Location, NoVerdict, short_path

if TYPE_CHECKING:
    from contract.spec.sources import Source

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000

KeyPath = tuple[str | int, ...]

_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9])*|0x[0-9a-fA-F]+)")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")
_WORDS = {"true": True, "false": False, ".inf": float("inf"), "-.inf": float("-inf"), "null": None, "~": None, "": None}
_AMBIGUOUS = (
    (re.compile(r"yes|no|on|off", re.I), "a boolean in one YAML version and text in the next; write true or false"),
    (re.compile(r"[-+]?0[0-9]+"), "octal in one YAML version and decimal in the next; drop the leading zero"),
    (re.compile(r"[0-9]+(:[0-5]?[0-9])+"), "a base-60 number in one YAML version and text in the next"),
)


@dataclass
class Document:
    file: Path
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    sources: dict[str, "Source"] = field(default_factory=dict)
    """Those read so far. Most kernels and controls share theirs."""

    def at(self, path: KeyPath) -> Location:
        """Where the value at `path` is written, or else its nearest parent."""
        while path and path not in self.lines:
            path = path[:-1]
        return Location(self.file, self.lines.get(path, 1))


class _Composer(yaml.SafeLoader):
    """Stops at deep nesting before Python's stack does."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nested more than {MAX_DEPTH} deep", problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _QuickComposer(_Composer):
    """Takes its events from libyaml, which is ten times as fast. Its own composer has no limit on nesting."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        parser = yaml.CSafeLoader(text)
        vars(self).update(check_event=parser.check_event, peek_event=parser.peek_event, get_event=parser.get_event)


def _compose(text: str) -> yaml.Node | None:
    # libyaml words its errors differently, and takes tabs that PyYAML refuses. A contract must read alike with both.
    if yaml.__with_libyaml__ and "\t" not in text:
        with contextlib.suppress(yaml.YAMLError):
            return yaml.compose(text, Loader=_QuickComposer)
    return yaml.compose(text, Loader=_Composer)


def read_document(file: Path) -> Document:
    file = Path(os.path.abspath(file))  # noqa: PTH100 (a linked contract keeps its own folder)
    text = _read_text(file)
    try:
        root = _compose(text)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(file, text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Location(file, line).error(f"control character {error.character:#04x}; is this a text file?") from None
    if root is None:
        raise Location(file, 1).error("the file is empty; a contract starts with `version: 1` and `sets:`")
    builder = _Builder(Document(file))
    builder.document.data = builder.value(root, ())
    return builder.document


def _read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            raw = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise NoVerdict(f"{short_path(file)}: cannot read the contract: {error.strerror}") from None
    if len(raw) > MAX_FILE_BYTES:
        raise Location(file, 1).error(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB; split it")
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise Location(file, line).error("this is not UTF-8 text; save the file as UTF-8") from None


def _syntax_error(file: Path, text: str, error: yaml.MarkedYAMLError) -> NoVerdict:
    lines = text.splitlines() or [""]
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    where = Location(file, index + 1)
    if "\t" in lines[index]:
        return where.error("YAML does not allow a tab here; use spaces")
    if "\xa0" in "".join(lines[max(index - 1, 0) : index + 1]):
        return where.error("there is a no-break space on this line or the one before; use plain spaces")
    if lines[index].lstrip().startswith("```"):
        return where.error("this is a Markdown fence, not YAML; remove the line")
    message = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    if re.search(r"\{.*\w\[", lines[index]):
        message += '; inside { }, put quotes round a value with brackets, as in {x: "f32[rows, k]"}'
    elif "mapping values are not allowed" in message:
        message += "; check the indentation, and put quotes round a value that holds ': '"
    return where.error(message)


class _Builder:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.visited = 0

    def fail(self, node: yaml.Node, message: str) -> NoVerdict:
        return Location(self.document.file, node.start_mark.line + 1).error(message)

    def visit(self, node: yaml.Node, depth: int) -> None:
        self.visited += 1
        if self.visited > MAX_VALUES:
            raise self.fail(node, f"with its aliases expanded the file holds more than {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise self.fail(node, f"nested more than {MAX_DEPTH} deep; does an alias refer to itself?")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            raise self.fail(node, f"a contract takes no YAML tags, and this value has the tag {node.tag}")

    def value(self, node: yaml.Node, path: KeyPath) -> Any:
        self.visit(node, len(path))
        self.document.lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            return self.scalar(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*path, index)) for index, item in enumerate(node.value)]
        mapping = {}
        for name, (key, item) in self.entries(node, len(path)).items():
            self.document.lines[(*path, name)] = key.start_mark.line + 1
            mapping[name] = self.value(item, (*path, name))
        return mapping

    def entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's own entries laid over those that it merges in with `<<`."""
        if not isinstance(node, yaml.MappingNode):
            raise self.fail(node, "`<<` merges a mapping or a list of mappings")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, item in node.value:
            self.visit(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise self.fail(key, "a key must be a plain name; put quotes round text that starts with [ or {")
            if key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise self.fail(key, f"the key '{key.value}' is repeated (first on line {first}); keep one of them")
            own[key.value] = key, item
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        if "<<" in own and own["<<"][0].tag.endswith(":merge"):
            parents = own.pop("<<")[1]
            for parent in parents.value if isinstance(parents, yaml.SequenceNode) else [parents]:
                for name, entry in self.entries(parent, depth + 1).items():
                    merged.setdefault(name, entry)
        return merged | own

    def scalar(self, node: yaml.ScalarNode) -> Any:
        text = node.value
        if node.style:
            return text
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if len(text) < 100 and _INTEGER.fullmatch(text):
            return int(text, 0)
        if _FLOAT.fullmatch(text):
            return float(text)
        for pattern, reason in _AMBIGUOUS:
            if pattern.fullmatch(text):
                raise self.fail(node, f"'{text}' is ambiguous: it is {reason}, or put it in quotes")
        return text
