"""Compiles a file written for nvcc, which may hold host code beside its kernels. NVRTC takes device code only.

The file is tried as it is first, and is changed only in answer to an error. Host headers are left empty, what nvcc
would have supplied is added, and the host declarations that NVRTC objects to are blanked, keeping line numbers. Code
marked for the device and `static_assert`s are never blanked, so an error in them stays an error.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from contract.compile.declarations import Declaration, SourceIndex
from contract.compile.lexer import tokenize
from contract.compile.nvrtc import Compiled, CompileFailed, toolkit_folders
from contract.compile.std_headers import IMPLIED_HEADERS, STD_HEADERS, cub_primitives, header_declaring
from contract.spec.sources import Source

_ERROR = re.compile(r"^(.+?)\((\d+)\): (?:catastrophic )?error(?: #[\w-]+)?: (.*)\n?(.*)(?:\n.+)*", re.M)
_MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "(.+?)"')
_HOST_HEADER = re.compile(
    r"[a-z_]+|(torch|ATen|c10|pybind11|nanobind|sys|thrust|tvm|nvtx3)/.+|(cuda|cu(blas|rand|dnn|sparse|fft)\w*"
    r"|unistd|time|omp|Python|ctype|dlfcn|errno|fcntl|malloc|memory|pthread|signal|stdarg|nccl|nvml)\.h"
)
_CUB = "cub/cub.cuh"
# nvcc includes these itself, so files written for it often do not.
_IMPLIED_NAME = re.compile(r'identifier "(u?int\d+_t|u?intptr_t|U?INT\d+_M..|INFINITY|NAN|M_[A-Z0-9_]+)" is undefined')
_UNDECLARED = re.compile(r'identifier "(\w+)" is undefined|namespace "std" has no member "(\w+)"|must be a class or')
_FROM_TORCH = re.compile(r"\b(?:c10|at|torch)::|\bC10_")
# The compiler otherwise stops after 100, and each hundred would cost a compile.
_ALL_ERRORS = "-Xcudafe=--error_limit=100000"
_NEEDS_NVCC = (
    "PyTorch's headers, which define c10's scalar types, were left empty, because they need nvcc: "
    "pip install 'kernelgate[host]' brings it"
)


@dataclass(frozen=True)
class _Error:
    file: Path
    line: int
    message: str
    code: str
    """The line of source that the compiler shows."""
    text: str

    @property
    def needs_torch(self) -> bool:
        match = _UNDECLARED.search(self.message)
        return bool(match and _FROM_TORCH.search(f"{match[match.lastindex]}::" if match.lastindex else self.code))


def compile_device_code(source: Source, compile: Callable[[Source, Mapping[str, str]], Compiled]) -> Compiled:
    try:
        return compile(source, STD_HEADERS)
    except CompileFailed as error:
        log = str(error)
    stripped = _StrippedSource(source)
    while stripped.adapt_to(log):
        try:
            return compile(stripped.source(), stripped.headers)
        except CompileFailed as error:
            log = str(error)
    raise CompileFailed(stripped.explain(log))


class _StrippedSource:
    """A source and the changes made to it so far. No change moves any text."""

    def __init__(self, source: Source) -> None:
        self.headers = dict(STD_HEADERS)
        self._original, self._program = source, SourceIndex(source.files, source.flags)
        self._flags: list[str] = []
        self._left_out: dict[Declaration, _Error | None] = {}
        """With the error that caused it. None stands for a launch, or for a call of a function that is left out."""
        self._left_out_before: dict[tuple[Path, int, str], int] = {}
        """For each error, how many declarations had been left out when it first came."""
        self._has_plain_lambdas, self._can_lift_limit = False, True
        marks = self._program.device_marks | self._program.standing_for("static_assert")
        self._kept = {each for each in self._program.declarations if _is_kept(each, marks, self._program)}
        roots = [each for each in self._kept if not each.is_member or self._program.is_for_device(each)]
        self._needed, _ = self._program.reach(word for each in roots for word in each.words)

    def source(self) -> Source:
        files = dict(self._original.files)
        for each in self._left_out:
            file = self._program.file_of[each]
            files[file] = _blanked(files[file], _spans_of(each))
        if self._has_plain_lambdas:
            files = {file: _blanked(text, _lambda_marks(text, self._program)) for file, text in files.items()}
        flags = (*self._original.flags, *self._flags, *[_ALL_ERRORS] * self._can_lift_limit)
        return replace(self._original, files=files, flags=flags)

    def adapt_to(self, log: str) -> bool:
        """Whether anything was changed that is worth another compile."""
        if "unrecognized option -Xcudafe" in log and self._can_lift_limit:
            self._can_lift_limit = False
            return True
        errors = _errors_in(log)
        for error in errors:
            self._left_out_before.setdefault((error.file, error.line, error.message), len(self._left_out))
        if "catastrophic error" in log and self._supply_headers(log):
            return True
        if self._use_of_torch(errors):
            return False
        has_more = self._supply_names(error for error in errors if self._concerns_device_code(error))
        if _IMPLIED_NAME.search(log):
            has_more |= self._add_flags("--pre-include=stdint.h", "--pre-include=math.h")
        has_host_code = self._empty_headers() or any("<<<" in text for text in self._original.files.values())
        if "JIT mode" in log or (has_host_code and not has_more):
            has_more |= self._add_flags("-default-device")
        if has_more or ("-default-device" in (*self._original.flags, *self._flags) and self._leave_out(errors)):
            return True
        if self._supply_names(self._cause_of(error)[0] for error in errors):
            self._left_out, self._left_out_before = {}, {}
            return True
        return False

    def explain(self, log: str) -> str:
        """The error that began the trouble, with what the changes to the source have to do with it."""
        errors = _errors_in(log)
        if not errors:
            return log
        if fatal := self._use_of_torch(errors):
            return f"{fatal.text}\n{_NEEDS_NVCC}"
        cause, left_out = self._cause_of(errors[0])
        notes = [cause.text]
        if left_out:
            how = "So" if self._left_out[left_out] else "NVRTC cannot launch kernels, so"
            notes.append(f"{how} `{left_out.names[0]}` was left out, and device code needs it.")
        if (empty := self._empty_headers()) and _UNDECLARED.search(cause.message):
            named = [name for name in empty if Path(name).stem in re.findall(r"\w+", cause.code)]
            headers = ", ".join(f"<{name}>" for name in (named or empty)[:8]) + ", ..." * (len(named or empty) > 8)
            general = f"NVRTC has no host headers, so these were left empty: {headers}. If that is the cause, use nvcc"
            notes.append(_NEEDS_NVCC if cause.needs_torch else f"{general}: pip install 'kernelgate[host]' brings it")
        if len(notes) == 1:
            return log
        return "\n\n".join(["\n".join(notes), *(error.text for error in errors if error != cause)])

    def _use_of_torch(self, errors: list[_Error]) -> _Error | None:
        """No later compile can give device code one of PyTorch's types."""
        has_torch = any(name.startswith(("torch/", "ATen/", "c10/")) for name in self._empty_headers())
        return next((error for error in errors if has_torch and error.needs_torch and not self._rejected(error)), None)

    def _add_flags(self, *flags: str) -> bool:
        new = [flag for flag in flags if flag not in (*self._original.flags, *self._flags)]
        self._flags += new
        return bool(new)

    def _empty_headers(self) -> list[str]:
        return [name for name, text in self.headers.items() if not text]

    def _supply_headers(self, log: str) -> bool:
        """All at once, because the compiler stops at the first that it misses."""
        missing = _MISSING_HEADER.findall(log)
        if not (_HOST_HEADER.fullmatch(missing[0]) if missing else _CUB in log):
            return False
        files, count = self._original.files, len(self.headers)
        tested = {name for text in files.values() for name in re.findall(r'__has_include\s*\(\s*["<]([^">]+)', text)}
        for name in (name for tokens in self._program.tokens.values() for name in tokens.includes()):
            if name in tested or any(file.match(name) for file in files):
                continue
            if name == _CUB:
                self.headers[name] = cub_primitives(toolkit_folders())
            elif _HOST_HEADER.fullmatch(name) and not any((folder / name).is_file() for folder in toolkit_folders()):
                missing.append(name)
        self.headers |= {name: "" for name in missing if name not in self.headers}
        return len(self.headers) > count

    def _supply_names(self, errors: Iterable[_Error]) -> bool:
        """Adds what nvcc, or a header that was left empty, would have declared."""
        is_changed = False
        for error in errors:
            if "annotation on lambda" in error.message and not self._has_plain_lambdas:
                self._has_plain_lambdas = is_changed = True
            match = _UNDECLARED.search(error.message)
            header = match and header_declaring(match[1] or match[2] or "", is_in_std=bool(match[2]))
            if header and (self._empty_headers() or not header.startswith("cuda_")):
                self.headers |= {header: IMPLIED_HEADERS[header]} if header in IMPLIED_HEADERS else {}
                is_changed |= self._add_flags(f"--pre-include={header}")
            # After this word the parser is lost, and its errors may not name it.
            if not self._program.standing_for("__extension__").isdisjoint(re.findall(r"\w+", error.code)):
                is_changed |= self._add_flags("-D__extension__=")
        return is_changed

    def _concerns_device_code(self, error: _Error) -> bool:
        rejected = self._rejected(error)
        is_plain_function = all(each.parameters and "constexpr" not in each.head_words for each in rejected)
        return not rejected or not (is_plain_function or self._needed.isdisjoint(rejected))

    def _rejected(self, error: _Error) -> list[Declaration]:
        """What can be blanked on the error's line. Of a type that device code needs, a function goes alone."""

        def narrowed(each: Declaration) -> list[Declaration]:
            if each.parameters is None and (each in self._kept or each in self._needed):
                inner = [found for m in each.members if error.line in m.lines for found in narrowed(m)]
                # Blanking a field would change the layout.
                if functions := [found for found in inner if found.parameters]:
                    return functions
            return [] if each in self._kept else [each]

        declarations = self._program.outermost.get(error.file, ())
        return [found for each in declarations if error.line in each.lines for found in narrowed(each)]

    def _leave_out(self, errors: list[_Error]) -> bool:
        rejected: dict[Declaration, _Error | None] = {}
        for error in errors:
            rejected |= {each: error for each in self._rejected(error) if each not in rejected}
        removable = [each for each in self._program.declarations if each not in self._kept]
        launchers = {each: None for each in removable if each.is_function and "<<<" in each.words}
        new = {each: error for each, error in (rejected | launchers).items() if each not in self._left_out}
        # An error in what device code needs may only follow from one in host code before it, so that goes first.
        self._left_out |= {each: error for each, error in new.items() if each not in self._needed} or new
        others = [each for each in removable if each.is_function and not each.is_member and each not in self._needed]
        while callers := [each for each in others if each not in self._left_out and self._calls_left_out(each)]:
            self._left_out |= dict.fromkeys(callers)
        return bool(new)

    def _calls_left_out(self, function: Declaration) -> bool:
        meanings = (self._program.named.get(word) for word in function.words)
        return any(all(each.is_function and each in self._left_out for each in named) for named in meanings if named)

    def _cause_of(self, error: _Error) -> tuple[_Error, Declaration | None]:
        """Follows an error back through the declarations that it misses, each left out before the one that uses it."""
        earlier, culprit = list(self._left_out), None
        while True:
            undeclared = _UNDECLARED.search(error.message)
            if undeclared and undeclared.lastindex:
                words = {undeclared[undeclared.lastindex]}
            else:
                words = set(re.findall(r"\w+", " ".join([*re.findall(r'"(.*?)"', error.message), error.code])))
                earlier = earlier[: self._left_out_before[error.file, error.line, error.message]]
            missed = next((each for each in earlier if words.intersection(each.names)), None)
            if missed is None or error.needs_torch:
                return error, culprit
            earlier, culprit, error = earlier[: earlier.index(missed)], missed, self._left_out[missed] or error


def _errors_in(log: str) -> list[_Error]:
    return [_Error(Path(m[1]), int(m[2]), m[3], m[4], m[0]) for m in _ERROR.finditer(log)]


def _is_kept(each: Declaration, marks: set[str], program: SourceIndex) -> bool:
    """A host function may hold a `__device__` lambda or a `static_assert`."""
    if each.is_function:
        return program.is_for_device(each)
    return not marks.isdisjoint(each.tokens.texts(each.first, each.last))


def _spans_of(each: Declaration) -> Iterator[tuple[int, int]]:
    """Its text, but for the directives that later code depends on."""
    start, end = each.tokens[each.first].start, each.tokens[each.last].end
    for directive in each.tokens.directives:
        if start < directive.start < end and re.match(r"#\s*(if|el|endif|define|undef)", directive.text):
            yield start, directive.start
            start = directive.end
    yield start, end


def _lambda_marks(text: str, program: SourceIndex, offset: int = 0) -> Iterator[tuple[int, int]]:
    """The `__device__` and `__host__` of each lambda. NVRTC refuses them, and takes every lambda for device code."""
    marks = program.device_marks | program.standing_for("__host__")
    before = ["", ""]
    for token in tokenize(text):
        if token.kind == "directive":
            yield from _lambda_marks(token.text[1:], program, offset + token.start + 1)
        elif token.text in marks and before[1] == "]" and before[0] != "]":
            yield offset + token.start, offset + token.end
        else:
            before = [before[1], token.text]


def _blanked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    for start, end in spans:
        text = text[:start] + re.sub(r"[^\n]", " ", text[start:end]) + text[end:]
    return text
