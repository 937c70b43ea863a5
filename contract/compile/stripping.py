"""Compiles a file written for nvcc, which may hold host code beside its kernels. NVRTC takes device code only.

The file is tried as it is first. If NVRTC objects to host code, the declarations that it objects to are blanked,
keeping line numbers, and host headers are left empty. Code marked for the device and `static_assert`s are never
blanked, so an error in them stays an error.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from contract.compile.nvrtc import Compiled, CompileFailed
from contract.compile.std_headers import STD_HEADERS
from contract.spec.sources import Source

MAX_ATTEMPTS = 60

_ERROR = re.compile(r"^(.+?)\((\d+)\): (?:catastrophic )?error(?: #[\w-]+)?: (.*)", re.M)
_MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "(.+?)"')
_HOST_HEADER = re.compile(
    r"[a-z_]+|(torch|ATen|c10|pybind11|nanobind|sys|thrust|tvm)/.+|(unistd|time|omp|Python|cuda|cu(blas|rand|dnn)\w*)\.h"
)
# nvcc includes these itself, so files written for it often do not.
_IMPLIED_NAME = re.compile(r'identifier "(u?int\d+_t|u?intptr_t|U?INT\d+_M..|INFINITY|NAN|M_[A-Z0-9_]+)" is undefined')
_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'"""
    r"""|^[ \t]*\#(?:\\\n|[^\n])*""",
    re.S | re.M,
)
_DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:\\\n|[^\n])*)", re.M)
_SCOPE = re.compile(r"\s*((inline\s+)?namespace\b[^=]*|extern\s*)")
_TYPE = re.compile(r"\s*(template\s*<.*>\s*|typedef\s+)?(struct|class|union)\b[^=]*", re.S)
_KEPT_WORDS = {"__global__", "__device__", "__constant__", "__shared__", "static_assert"}


def compile_device_code(source: Source, compile: Callable[[Source, Mapping[str, str]], Compiled]) -> Compiled:
    headers = dict(STD_HEADERS)
    for _ in range(MAX_ATTEMPTS):
        try:
            return compile(source, headers)
        except CompileFailed as error:
            failure, log = error, str(error)
        missing = _MISSING_HEADER.search(log)
        if missing and _HOST_HEADER.fullmatch(missing[1]):
            headers[missing[1]] = ""
        elif _IMPLIED_NAME.search(log) and "--pre-include=math.h" not in source.flags:
            source = replace(source, flags=(*source.flags, "--pre-include=stdint.h", "--pre-include=math.h"))
        elif "-default-device" in source.flags:
            smaller = _without_rejected_host_code(source, log)
            if smaller.files == source.files:
                break
            source = smaller
        elif "JIT mode" in log or len(headers) > len(STD_HEADERS) or any("<<<" in t for t in source.files.values()):
            source = replace(source, flags=(*source.flags, "-default-device"))
        else:
            break
    raise failure


def _without_rejected_host_code(source: Source, log: str) -> Source:
    kept = _device_words(source)
    error_lines = [(Path(file), int(line)) for file, line, _ in _ERROR.findall(log)]
    for file, text in source.files.items():
        code = _NOT_CODE.sub(lambda match: _blank(match[0]), text)
        lines = {line for path, line in error_lines if path == file}
        for start, end in _host_declarations(code, 0, len(code), kept):
            first, last = code.count("\n", 0, start) + 1, code.count("\n", 0, end) + 1
            if "<<<" in code[start:end] or any(first <= line <= last for line in lines):
                text = text[:start] + _blank_but_directives(text[start:end]) + text[end:]
        source = source.edited(file, text)
    return source


def _device_words(source: Source) -> set[str]:
    """The words that mark device code, with the macros that stand for them."""
    macros = [found for text in source.files.values() for found in _DEFINE.findall(text)]
    macros += [flag[2:].partition("=")[::2] for flag in source.flags if flag.startswith("-D")]
    words = set(_KEPT_WORDS)
    while more := {name for name, body in macros if words & set(re.findall(r"\w+", body))} - words:
        words |= more
    return words


def _host_declarations(code: str, start: int, end: int, kept: set[str]) -> Iterator[tuple[int, int]]:
    """The spans of the declarations in code[start:end] that are not marked for the device."""
    for first, body, last in _declarations(code, start, end):
        head = code[first : body[0] if body else last]
        marks = kept & set(re.findall(r"\w+", code[first:last]))
        is_function = body is not None and ")" in head and not _TYPE.fullmatch(head)
        if body and (_SCOPE.fullmatch(head) or (marks and _TYPE.fullmatch(head))):
            # Inside a type, only functions: blanking a field would change the layout.
            inner = _host_declarations(code, body[0] + 1, body[1], kept)
            yield from (span for span in inner if _SCOPE.fullmatch(head) or code[span[1] - 1] == "}")
        elif not marks or (is_function and marks == {"static_assert"}):
            yield first, last


def _declarations(code: str, start: int, end: int) -> Iterator[tuple[int, tuple[int, int] | None, int]]:
    """Each declaration's start, the braces of its body if it has one, and its end."""
    depth, body, opened = 0, None, 0
    for mark in re.compile(r"[(){};]").finditer(code, start, end):
        at, sign = mark.start(), mark[0]
        if sign == "{" and depth == 0:
            opened = at
        depth += (sign in "({") - (sign in ")}")
        if depth == 0 and sign == "}":
            body = opened, at
        head = code[start:opened]
        ends_at_brace = sign == "}" and not _TYPE.fullmatch(head) and not re.match(r"\s*[;,{]", code[at + 1 : at + 80])
        if depth == 0 and (sign == ";" or (ends_at_brace and (")" in head or _SCOPE.fullmatch(head)))):
            first = at - len(code[start:at].lstrip())
            yield first, body, at + 1
            start, body = at + 1, None


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _blank_but_directives(text: str) -> str:
    pieces = re.split(r"(^[ \t]*#[ \t]*(?:if|el|endif|define|undef)(?:\\\n|[^\n])*)", text, flags=re.M)
    return "".join(piece if index % 2 else _blank(piece) for index, piece in enumerate(pieces))
