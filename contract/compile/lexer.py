"""Splits CUDA C++ into tokens and pairs their brackets. It expands no macro, and keeps every branch of an #if."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

_COMMENT = r"//(?:\\\r?\n|[^\n])*|/\*.*?(?:\*/|\Z)"
_RAW_STRING = r'R"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)"'
_STRING = rf"""(?:u8|[uUL])?(?:{_RAW_STRING}|"(?:\\\r\n|\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+')"""
_TOKEN = re.compile(
    rf"""(?P<skipped>{_COMMENT}|\\\r?\n)
      |(?<!\\\n)(?<!\\\r\n)^[ \t]*(?P<directive>\#(?:\\\r?\n|{_COMMENT}|"(?:\\.|[^"\\\n])*"|[^\n])*)
      |(?P<string>{_STRING})
      |(?P<word>[A-Za-z_]\w*)
      |(?P<number>\.?\d(?:[eEpP][-+]\d|'?\w|\.)*)
      |(?P<closers>>>[ ]?>+)
      |(?P<sign><<[ ]?<|<<=|>>=|->|\+\+|--|<<|>>|&&|\|\||::|\#\#|\.\.\.|[-+*/%&|^<>=!]=|\S)""",
    re.M | re.S | re.X,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<<<": ">>>"}
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_CONDITIONAL = re.compile(r"#\s*(?:(if\s+0\s*(?:$|/[/*]))|(if)|(el)|endif)")
_INCLUDE = re.compile(r'#\s*include\s*(?:/\*.*?\*/\s*)*["<]([^">\n]+)')


class Token(NamedTuple):
    kind: str
    """word, number, string, sign or directive."""
    text: str
    start: int
    end: int
    line: int


_NOTHING = Token("sign", "", 0, 0, 0)


def tokenize(text: str) -> Iterator[Token]:
    """A directive is one token. `>>>` is one only where it ends a `<<<`; elsewhere it closes templates."""
    line, counted, depth, launch_depth, previous = 1, 0, 0, None, ""
    for match in _TOKEN.finditer(text):
        kind = str(match.lastgroup)
        if kind == "skipped":
            continue
        found, (start, end) = match[kind], match.span(kind)
        line, counted = line + text.count("\n", counted, start), start
        if kind == "closers":
            ends_launch = depth == launch_depth
            split = start + len(re.sub(r"> ?> ?>$", "", found)) if ends_launch else end
            for part in re.compile(">>?").finditer(text, start, split):
                yield Token("sign", part[0], *part.span(), line)
            if ends_launch:
                launch_depth = None
                yield Token("sign", ">>>", split, end, line)
        elif found in ("<<<", "<< <") and previous == "operator":
            yield from (Token("sign", "<<", start, start + 2, line), Token("sign", "<", end - 1, end, line))
        elif found in ("<<<", "<< <"):
            launch_depth = depth
            yield Token("sign", "<<<", start, end, line)
        else:
            depth += _DEPTH.get(found, 0)
            yield Token(kind, found, start, end, line)
        previous = found


class Tokens:
    """One file's code, with its directives apart. An index past either end gives an empty token."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.all, self.directives = _code_and_directives(text)
        self.partner: dict[int, int] = {}
        """From each bracket to the one that matches it. A template's are here where they cannot be comparisons."""
        opened: list[int] = []
        for index, token in enumerate(self.all):
            if token.text in _CLOSERS:
                opened.append(index)
            elif opened and token.text == _CLOSERS[self.all[opened[-1]].text]:
                self.partner[index] = first = opened.pop()
                self.partner[first] = index
        for index, token in enumerate(self.all):
            if token.text == "<" and self._may_open_template(index) and (last := self.template_end(index, "&& || ? {")):
                self.partner[index], self.partner[last] = last, index

    def __len__(self) -> int:
        return len(self.all)

    def __getitem__(self, index: int) -> Token:
        return self.all[index] if 0 <= index < len(self.all) else _NOTHING

    def source(self, first: int, last: int) -> str:
        return self.text[self[first].start : self[last].end]

    def texts(self, first: int, last: int) -> list[str]:
        return [token.text for token in self.all[first : last + 1]]

    def includes(self) -> list[str]:
        return [match[1] for each in self.directives if (match := _INCLUDE.match(each.text))]

    def close(self, index: int) -> int:
        """The end of the bracket that opens here; for any other token, itself."""
        return max(index, self.partner.get(index, index))

    def outside_brackets(self, first: int, last: int, *, in_declaration: bool = False) -> Iterator[int]:
        """A bracket is given by its opening. In a declaration, a `<` after a name is no comparison."""
        while first <= last:
            yield first
            is_template = in_declaration and self[first].text == "<" and self[first - 1].kind == "word"
            first = ((is_template and self.template_end(first)) or self.close(first)) + 1

    def split(self, first: int, last: int, *, in_declaration: bool = False) -> list[tuple[int, int]]:
        """The first and last token of each item of a list."""
        outside = self.outside_brackets(first, last, in_declaration=in_declaration)
        commas = [first - 1, *(at for at in outside if self[at].text == ","), last + 1]
        return [(before + 1, after - 1) for before, after in itertools.pairwise(commas) if after > before + 1]

    def template_end(self, index: int, unless: str = "") -> int | None:
        """The `>` for the `<` here. `unless` lists the signs that show it to be a comparison."""
        depth, at, stops = 1, index + 1, ("", ";", "}", ")", "]", ">>>", *unless.split())
        while (text := self[at].text) not in stops:
            depth += (text == "<" and self._may_open_template(at)) - {">": 1, ">>": 2}.get(text, 0)
            if depth <= 0:
                return at
            at = (self.close(at) if text in _CLOSERS else at) + 1
        return None

    def _may_open_template(self, index: int) -> bool:
        name = self[index - 1]
        return name.kind == "word" and (name.end == self[index].start or name.text == "template")


def _code_and_directives(text: str) -> tuple[list[Token], list[Token]]:
    """Leaves out `#if 0`. Where several branches open or close the same bracket, only the longest keeps it."""
    code: list[Token] = []
    directives: list[Token] = []
    branch_starts: list[list[int]] = []
    is_off: list[bool] = []
    for token in tokenize(text):
        (directives if token.kind == "directive" else code).append(token)
        if token.kind != "directive" or not (match := _CONDITIONAL.match(token.text)):
            continue
        is_zero, is_if, is_else = map(bool, match.groups())
        if is_zero or is_if:
            branch_starts.append([len(code)])
            is_off.append(is_zero)
        elif branch_starts:
            if is_off.pop():
                del code[branch_starts[-1][-1] :]
            branch_starts[-1].append(len(code))
            if is_else:
                is_off.append(False)
            else:
                _drop_repeated_brackets(code, [range(*ends) for ends in itertools.pairwise(branch_starts.pop())])
    return code, directives


def _drop_repeated_brackets(code: list[Token], branches: list[range]) -> None:
    uneven = []
    for branch in sorted(branches, key=len) if branches[1:] else ():
        unpaired: list[int] = []
        for at in (at for at in branch if code[at].text in _DEPTH):
            if unpaired and _CLOSERS.get(code[unpaired[-1]].text) == code[at].text:
                unpaired.pop()
            else:
                unpaired.append(at)
        uneven += [unpaired] if unpaired else []
    for at in sorted(itertools.chain(*uneven[:-1]), reverse=True):
        del code[at]
