"""Splits CUDA source into tokens, and knows just enough C++ to tell an operator from a bracket or a declarator."""

import bisect
import re
from collections.abc import Iterable
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?P<skipped>//[^\n]*|/\*.*?\*/|^[ \t]*\#(?:\\\n|[^\n])*)
      |(?P<string>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+')
      |(?P<number>0[xX][0-9a-fA-F'.]+(?:[pP][-+]?\d+)?\w*|\.?\d(?:[eE][-+]\d|[\w.'])*)
      |(?P<word>[A-Za-z_]\w*)
      |(?P<sign><<=|>>=|<<<|->|\+\+|--|<<|>>|&&|\|\||::|\.\.\.|[-+*/%&|^<>=!]=|\S)""",
    re.M | re.S | re.X,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_BUILT_IN_TYPE = re.compile(
    r"void|bool|auto|const|volatile|float|double|signed|unsigned|char|short|int|long|half2?|\w+_t|__restrict__"
    r"|(u?(char|short|int|long|longlong)|float|double)[1-4]|__half2?|__nv_\w+|nv_bfloat162?"
)
_KEYWORDS = {"return", "else", "case", "operator", "sizeof", "do"}


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    start: int
    line: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


_NOTHING = Token("sign", "", 0, 0)


def tokenize(text: str) -> list[Token]:
    breaks = [match.start() for match in re.finditer("\n", text)]
    return [
        Token(str(match.lastgroup), match[0], match.start(), bisect.bisect_left(breaks, match.start()) + 1)
        for match in _TOKEN.finditer(text)
        if match.lastgroup != "skipped"
    ]


def declared_types(texts: Iterable[str]) -> set[str]:
    pattern = r"\b(?:struct|class|typename|union|enum)\s+(\w+)\b(?!::)|\busing\s+(\w+)\s*=|\btypedef\b[^;]*?(\w+)\s*;"
    return {"".join(names) for text in texts for names in re.findall(pattern, text)}


class Tokens:
    """One file. An index past either end gives an empty token."""

    def __init__(self, text: str, types: set[str]) -> None:
        self.text, self._types, self._all = text, types, tokenize(text)
        self.partner: dict[int, int] = {}
        """From each bracket to the one that matches it, a template's included."""
        opened: list[int] = []
        for index, token in enumerate(self._all):
            if token.text in _CLOSERS:
                opened.append(index)
            elif opened and token.text == _CLOSERS[self._all[opened[-1]].text]:
                self.partner[index] = first = opened.pop()
                self.partner[first] = index
        for index, token in enumerate(self._all):
            if token.text == "<" and (last := self._template_end(index)):
                self.partner[index], self.partner[last] = last, index

    def __len__(self) -> int:
        return len(self._all)

    def __getitem__(self, index: int) -> Token:
        return self._all[index] if 0 <= index < len(self._all) else _NOTHING

    def source(self, first: int, last: int) -> str:
        return self.text[self[first].start : self[last].end]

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
            index = max(index, self.partner.get(index, index)) + 1
        return index if self[index].text == ";" else None

    def _template_end(self, index: int) -> int | None:
        name = self[index - 1]
        is_spaced = name.end < self[index].start
        if name.kind != "word" or (is_spaced and name.text != "template"):
            return None
        depth, at = 0, index
        while self[at].text not in ("", ";", "{", "}", ")", "]", "&&", "||", "?"):
            depth += {"<": 1, ">": -1, ">>": -2}.get(self[at].text, 0)
            if depth <= 0:
                return at
            at = (self.partner.get(at, at) if self[at].text in ("(", "[") else at) + 1
        return None
