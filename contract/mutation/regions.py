"""Which tokens of a source a kernel runs, and which of them are operators and not brackets or declarators."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from contract.compile.declarations import Declaration, SourceIndex
from contract.compile.lexer import Tokens

_BUILT_IN_TYPE = re.compile(
    r"void|bool|auto|const|volatile|float|double|signed|unsigned|char|short|int|long|half2?|\w+_t|__restrict__"
    r"|(u?(char|short|int|long|longlong)|float|double)[1-4]|__half2?|__nv_\w+|nv_bfloat162?|Tensor"
)
_KEYWORDS = {"return", "else", "case", "operator", "sizeof", "do"}
# Changing what is in these brackets changes no behaviour, or only what compiles.
_NOT_BEHAVIOUR = {"static_assert", "assert", "printf", "alignas", "__align__", "__launch_bounds__", "template"}
_CHECK = re.compile(r"[A-Z0-9_]*(CHECK|ASSERT|ABORT|AT_ERROR)[A-Z0-9_]*")
_CONDITION_CHECK = re.compile(r"TORCH_CHECK|ASSERT")
_RUNTIME_WORK = re.compile(r"cu(da)?(Mem|Malloc|Launch|Func)\w*")
_LAST_ERROR = {"cudaGetLastError", "cudaPeekAtLastError"}
_CONDITIONAL = re.compile(r"[ \t]*#[ \t]*(if|el|endif)")


def declared_types(texts: Iterable[str]) -> set[str]:
    pattern = r"\b(?:struct|class|typename|union|enum)\s+(\w+)\b(?!::)|\busing\s+(\w+)\s*=|\btypedef\b[^;]*?(\w+)\s*;"
    return {"".join(names) for text in texts for names in re.findall(pattern, text)}


class TypedTokens(Tokens):
    """One file, and the names that are types in it."""

    def __init__(self, text: str, types: set[str]) -> None:
        super().__init__(text)
        self._types = types

    def is_type(self, index: int) -> bool:
        token = self[index]
        is_template_end = token.text in (">", ">>") and index in self.partner
        return is_template_end or token.text in self._types or bool(_BUILT_IN_TYPE.fullmatch(token.text))

    def is_binary(self, index: int) -> bool:
        """Whether the sign here stands between two operands."""
        before = self[index - 1]
        if index in self.partner or before.text in _KEYWORDS or self.is_type(index - 1):
            return False
        if before.text == ")":
            opener = self.partner.get(index - 1, 0)
            is_cast = self.is_type(index - 2) or self[index - 2].text == "*"
            return self[opener - 1].text == "sizeof" or not (is_cast or self[opener - 1].text in ("if", "for", "while"))
        return before.kind in ("word", "number") or before.text == "]"

    def statement_end(self, index: int) -> int | None:
        """The `;` of the statement that goes on from here."""
        while index < len(self) and self[index].text not in (";", "}", ")"):
            index = self.close(index) + 1
        return index if self[index].text == ";" else None


@dataclass(frozen=True)
class Region:
    """A function, or a constant's definition. `first` to `last` are the tokens that may be changed."""

    start: int
    first: int
    last: int
    constants: frozenset[str] = frozenset()
    is_host: bool = False


def _regions_of(each: Declaration, is_host: bool) -> Iterator[Region]:
    tokens = each.tokens
    if each.bindings:
        for binding in each.bindings:
            if body := binding.lambda_body:
                yield Region(binding.first, body + 1, tokens.close(body) - 1, is_host=True)
    elif each.is_function and each.body:
        yield Region(each.first, each.body + 1, tokens.close(each.body) - 1, is_host=is_host)
    elif each.parameters is None and {"constexpr", "const", "__constant__"} & each.head_words:
        signs = [at for at in each.head if tokens[at].text == "="]
        if names := frozenset(tokens[tokens.partner.get(at - 1, at) - 1].text for at in signs):
            yield Region(each.first, signs[0] + 1, each.last - 1, names)


def live_tokens(files: Mapping[Path, Tokens], lines: frozenset[tuple[Path, int]]) -> dict[Path, dict[int, Region]]:
    """The tokens of the functions that have one of these lines, and of the constants that those use."""
    live: dict[Path, dict[int, Region]] = {file: {} for file in files}
    constants: list[tuple[Path, Region]] = []
    used: set[str] = set()

    def add(file: Path, region: Region, indices: list[int]) -> None:
        live[file] |= dict.fromkeys(indices, region)
        used.update(files[file][index].text for index in [*range(region.start, region.first), *indices])

    program = SourceIndex({file: tokens.text for file, tokens in files.items()})
    for file, tokens in files.items():
        own = {line for path, line in lines if path == file}
        dead_lines = _lines_switched_off(tokens.text, own)
        declarations = (each for each, path in program.file_of.items() if path == file)
        for region in (r for each in declarations for r in _regions_of(each, not program.is_for_device(each))):
            if region.constants:
                constants.append((file, region))
            elif not own.isdisjoint(range(tokens[region.first - 1].line, tokens[region.last + 1].line + 1)):
                add(file, region, [at for at in _behaviour(tokens, region, own) if tokens[at].line not in dead_lines])
    while reached := [each for each in constants if each[1].constants & used]:
        constants = [each for each in constants if each not in reached]
        for file, region in reached:
            add(file, region, list(range(region.first, region.last + 1)))
    return live


def _behaviour(tokens: Tokens, region: Region, lines: set[int]) -> Iterator[int]:
    index = region.first
    while index <= region.last:
        token = tokens[index]
        if token.text in _NOT_BEHAVIOUR:
            index = tokens.partner.get(index + 1, index)
        elif region.is_host and (end := _end_of_rejection(tokens, index)):
            index = end
        elif token.text == "if" and tokens[index + 1].text == "constexpr":
            index = tokens.partner.get(index + 2, index)
        elif token.text == "{" and tokens[index - 1].text in (")", "else") and _left_no_code(tokens, index, lines):
            index = tokens.close(index)
        else:
            yield index
        index += 1


def _end_of_rejection(tokens: Tokens, at: int) -> int | None:
    """The last token of code that only rejects bad input or reports an error. No valid input shows a change in it."""
    text, close = tokens[at].text, tokens.close(at + 1)
    if text == "throw" or (text == "return" and tokens[at + 1].text.startswith("cudaError")):
        return next((end for end in tokens.outside_brackets(at, len(tokens)) if tokens[end].text == ";"), None)
    if text == "if":
        first = close + 1 + (tokens[close + 1].text == "{")
        is_check = _CHECK.fullmatch(tokens[first].text) and tokens[first + 2].text != "false"
        return close if tokens[first].text != "if" and not is_check and _end_of_rejection(tokens, first) else None
    if not _CHECK.fullmatch(text) or tokens[at + 1].text != "(":
        return None
    # CUDA_CHECK(cudaMemset(...)) and CHECK(launch(...)) hold real work.
    words = tokens.texts(at + 2, close - 1)
    signs = {tokens[each].text for each in tokens.outside_brackets(at + 2, close - 1) if tokens[each].kind != "word"}
    is_one_call = signs - {"::", "<"} == {"("} and not _CONDITION_CHECK.search(text) and _LAST_ERROR.isdisjoint(words)
    return None if is_one_call or any(map(_RUNTIME_WORK.fullmatch, words)) else close


def _left_no_code(tokens: Tokens, brace: int, lines: set[int]) -> bool:
    """Such as the branch of an `if constexpr` that this instantiation does not take."""
    first, last = tokens[brace].line, tokens[tokens.partner.get(brace, brace)].line
    return last > first + 1 and lines.isdisjoint(range(first + 1, last))


def _lines_switched_off(text: str, lines: set[int]) -> set[int]:
    """The branches of an #if that left no code."""
    dead: set[int] = set()
    opened: list[int] = []
    for number, line in enumerate(text.split("\n"), 1):
        if match := _CONDITIONAL.match(line):
            if match[1] != "if" and opened:
                branch = set(range(opened.pop(), number))
                dead |= set() if branch & lines else branch
            if match[1] != "endif":
                opened.append(number)
    return dead
