"""Which parts of a source a kernel compiles, judged by the line numbers in its PTX."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from contract.mutation.tokens import Tokens

_OPENS_A_SCOPE = {"namespace", "struct", "class", "union"}
# Changing what is in these brackets changes no behaviour, or only what compiles.
_NOT_BEHAVIOUR = {"static_assert", "assert", "printf", "alignas", "__align__", "__launch_bounds__", "template"}
_CONDITIONAL = re.compile(r"[ \t]*#[ \t]*(if|el|endif)")


@dataclass(frozen=True)
class Region:
    """A function, or a constant's definition. `first` to `last` are the tokens that may be changed."""

    start: int
    first: int
    last: int
    constants: frozenset[str] = frozenset()


def regions_of(tokens: Tokens, start: int = 0, end: int | None = None) -> Iterator[Region]:
    index, end = start, len(tokens) if end is None else end
    while index < end:
        text = tokens[index].text
        head = [tokens[at].text for at in _top_level(tokens, start, index)] if text in ("{", ";") else []
        close = max(index, tokens.partner.get(index, index))
        if text == "{" and "=" not in head:
            if _OPENS_A_SCOPE & set(head[:4]) or (head[:1] == ["extern"] and "(" not in head):
                yield from regions_of(tokens, index + 1, close)
            elif "(" in head:
                yield Region(start, index + 1, close - 1)
            start = close + 1
        elif text == ";":
            signs = [at for at in _top_level(tokens, start, index) if tokens[at].text == "="]
            if signs and {"constexpr", "const", "__constant__"} & set(head):
                names = (tokens[tokens.partner.get(at - 1, at) - 1].text for at in signs)
                yield Region(start, signs[0] + 1, index - 1, frozenset(names))
            start = index + 1
        index = close + 1


def _top_level(tokens: Tokens, start: int, end: int) -> Iterator[int]:
    while start < end:
        yield start
        start = max(start, tokens.partner.get(start, start)) + 1


def live_tokens(files: Mapping[Path, Tokens], lines: frozenset[tuple[Path, int]]) -> dict[Path, dict[int, Region]]:
    """The tokens of the functions that left code in the PTX, and of the constants that those use."""
    live: dict[Path, dict[int, Region]] = {file: {} for file in files}
    constants: list[tuple[Path, Region]] = []
    used: set[str] = set()

    def add(file: Path, region: Region, indices: list[int]) -> None:
        live[file] |= dict.fromkeys(indices, region)
        used.update(files[file][index].text for index in [*range(region.start, region.first), *indices])

    for file, tokens in files.items():
        own = {line for path, line in lines if path == file}
        dead_lines = _lines_switched_off(tokens.text, own)
        for region in regions_of(tokens):
            if region.constants:
                constants.append((file, region))
            elif any(tokens[region.first - 1].line <= line <= tokens[region.last + 1].line for line in own):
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
        elif token.text == "if" and tokens[index + 1].text == "constexpr":
            index = tokens.partner.get(index + 2, index)
        elif token.text == "{" and tokens[index - 1].text in (")", "else") and _left_no_code(tokens, index, lines):
            index = tokens.partner[index]
        else:
            yield index
        index += 1


def _left_no_code(tokens: Tokens, brace: int, lines: set[int]) -> bool:
    """Such as the branch of an `if constexpr` that this instantiation does not take."""
    first, last = tokens[brace].line, tokens[tokens.partner.get(brace, brace)].line
    return last > first + 1 and not any(first < line < last for line in lines)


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
