"""Knows just enough C++ to tell an operator from a bracket or a declarator."""

import re
from collections.abc import Iterable

from contract.compile.lexer import Tokens

_BUILT_IN_TYPE = re.compile(
    r"void|bool|auto|const|volatile|float|double|signed|unsigned|char|short|int|long|half2?|\w+_t|__restrict__"
    r"|(u?(char|short|int|long|longlong)|float|double)[1-4]|__half2?|__nv_\w+|nv_bfloat162?|Tensor"
)
_KEYWORDS = {"return", "else", "case", "operator", "sizeof", "do"}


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
