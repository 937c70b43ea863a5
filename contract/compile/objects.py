"""Compiles one file whole with nvcc, host code included, through the cache."""

import contextlib
import functools
import hashlib
import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from cuda import pathfinder

from contract.compile import nvcc, pytorch, volta
from contract.compile.cache import cached, key_of
from contract.compile.copies import private_copy
from contract.compile.headers import are_current, describe_headers, report_headers
from contract.compile.nvrtc import Compiled, CompileFailed
from contract.errors import NoVerdict, printable, short_path
from contract.spec.sources import Source

STAND_INS = Path(__file__).with_name("stand_ins")
MOST_AT_ONCE = 4
"""A file that includes PyTorch takes gigabytes to compile."""
QUIET_SECONDS = 3
LINES_OF_AN_ERROR = 12

_HOST_SUFFIXES = (".c", ".cc", ".cpp", ".cxx")
_LINK_FLAG = re.compile(r"-l(?!ineinfo)|-L|-Wl,")
_ERROR = re.compile(r"^.*\b(?:error|fatal)\b\s*(?:#[\w-]+)?\s*:", re.M)
_ERROR_IN_THE_TEXT = re.compile(r"\(\d+\): error|:\d+:\d+: error")
_NEXT_DIAGNOSTIC = re.compile(r"\n\n|\n(?=\S*: (?:fatal )?(?:error|warning):)|\n(?=\d+ errors? detected)")
_HALF_TYPE = re.compile(r"__half|__nv_bfloat16|\bhalf2?\b")
_LIBRARY_NAME = re.compile(r"[\"']((?:cu(?:blas|sparse|solver|rand|fft|dnn)|nccl)\w*)[\"']", re.I)


class LacksHeader(CompileFailed):
    """The code is not at fault: this machine lacks a header of one of NVIDIA's libraries."""


@dataclass(frozen=True, eq=False)
class ObjectFile:
    key: str
    """Covers every header that was read."""
    source: Source
    content: bytes
    device: Compiled | None
    """Its kernels. A C++ file has none."""
    fatbin: str
    """The hash of the device code as it is embedded, by which a loaded kernel is traced to this file."""


def compile_objects(units: Sequence[tuple[Source, str]], arch: str, *, with_torch: bool) -> list[ObjectFile]:
    """Each unit is a file and the text to compile in its place, in which `{}` is its name; or no text."""
    with ThreadPoolExecutor(min(MOST_AT_ONCE, len(os.sched_getaffinity(0)))) as threads:
        return list(threads.map(lambda unit: compile_object(unit[0], unit[1], arch, with_torch=with_torch), units))


def compile_object(source: Source, wrapper: str, arch: str, *, with_torch: bool) -> ObjectFile:
    if any(re.fullmatch(r"-dc|--device-c|(-rdc|--relocatable-device-code)(=true)?", flag) for flag in source.flags):
        raise NoVerdict(f"{short_path(source.main)}: relocatable device code (-rdc) is not supported")
    source = replace(source, flags=tuple(flag for flag in source.flags if not _LINK_FLAG.match(flag)))
    as_volta = source.main.suffix not in _HOST_SUFFIXES and volta.needs_stand_in(arch, nvcc.architectures())
    flags = _flags(source, wrapper, volta.TURING if as_volta else arch, with_torch=with_torch)
    flags += [f"--pre-include={volta.HEADER}"] * as_volta
    key = key_of(nvcc.identity(), _own_text(), source.fingerprint, wrapper, flags, with_torch)

    def make() -> dict[str, Any]:
        with _progress(f"{short_path(source.main)} for {arch}"):
            made = _compile(source, wrapper, [*flags, *pytorch.NO_HALF_OPERATORS * with_torch])
            # PyTorch's own builder hides the operators of half types, and CMake builds of extensions often do not.
            if with_torch and _HALF_TYPE.search(made["error"]):
                other = _compile(source, wrapper, flags)
                made = made if other["error"] == made["error"] else other
        if made["error"] and not (made["headers"]["files"] and _ERROR_IN_THE_TEXT.search(made["error"])):
            report_headers(made["headers"], source, made["log"])
            raise _failure(made["error"])  # the cause may be gone next time, and nothing would tell
        return made

    made = cached(key, make, lambda stored: are_current(stored["headers"]))
    headers = made["headers"]
    report_headers(headers, source)
    if made["error"]:
        raise _failure(made["error"])
    device = Compiled(made["ptx"], made["cubin"], made["log"], {}) if made["ptx"] else None
    return ObjectFile(key_of(key, headers["files"], headers["found"]), source, made["object"], device, made["fatbin"])


def link_flags(source: Source) -> list[str]:
    return [flag for flag in source.flags if _LINK_FLAG.match(flag)]


def _flags(source: Source, wrapper: str, arch: str, *, with_torch: bool) -> list[str]:
    """Those of a file's own come after these, and win."""
    flags = ["-Xcompiler=-fPIC", "--forward-unknown-to-host-compiler", "-w"]
    if source.main.suffix == ".c" and not wrapper:
        return flags
    flags += pytorch.compile_flags(source) if with_torch else ["-std=c++17"]
    flags += [f"-Xcompiler=-idirafter,{folder}" for folder in (*_library_header_folders(), STAND_INS)]
    if source.main.suffix not in _HOST_SUFFIXES:
        flags += [f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}", "-lineinfo", "-Xptxas=-v"]
        flags += ["--expt-relaxed-constexpr", "--extended-lambda"]
    return flags


@functools.cache
def _library_header_folders() -> list[str]:
    """Those of NVIDIA's wheels, for a toolkit that is only a compiler."""
    libraries = ("cublas", "cusparse", "cusolver", "curand", "cufft")
    return sorted({folder for name in libraries if (folder := pathfinder.find_nvidia_header_directory(name))})


def _compile(source: Source, wrapper: str, flags: list[str]) -> dict[str, Any]:
    with private_copy(source) as copy:
        began = copy.root.stat().st_ctime_ns  # by the clock that stamps files
        work = copy.root / "kernelgate-build"
        work.mkdir()
        is_plain_c = source.main.suffix == ".c" and not wrapper
        suffix = ".c" if is_plain_c else ".cpp" if source.main.suffix in _HOST_SUFFIXES else ".cu"
        text = (wrapper or '#include "{}"\n').replace("{}", str(copy.path(source.main)), 1)
        (work / f"unit{suffix}").write_text(text, encoding="utf-8")
        own = [flag for flag in copy.flags if not (is_plain_c and flag.startswith(("-std", "--std")))]
        if any(flag.startswith(("-std", "--std")) for flag in own):
            flags = [flag for flag in flags if not flag.startswith("-std")]
        (work / volta.HEADER).write_text(volta.MACROS)
        command = [nvcc.require_installed()[0], "-c", f"unit{suffix}", "-o", "unit.o", "--keep", "-MD", "-MF", "unit.d"]
        done = nvcc.run([*command, *flags, *own], work)

        if f"--pre-include={volta.HEADER}" in flags and not done.returncode:
            done = _held_to_volta(work) or done

        def output(pattern: str) -> bytes:
            return next((file.read_bytes() for file in work.glob(pattern)), b"")

        read = [name.replace("\\ ", " ") for name in re.findall(r"(?:\\ |\S)+", os.fsdecode(output("unit.d")))]
        outside = [name for name in read if name.startswith("/") and not name.startswith(str(copy.root))]
        log = copy.with_original_paths(done.stdout)
        return {
            "headers": describe_headers(source, outside, began),
            "error": _first_error(log, done.returncode) if done.returncode else "",
            "object": output("unit.o"),
            "ptx": copy.with_original_paths(output("unit*.ptx").decode(errors="replace")),
            "cubin": output("unit*.cubin"),
            "fatbin": hashlib.sha256(output("unit.fatbin")).hexdigest(),
            "log": log,
        }


def _held_to_volta(work: Path) -> CompletedProcess[str] | None:
    """Marks the PTX that nvcc left as Volta's. Returns the assembler's run if that refuses it."""
    file = next(work.glob("unit*.ptx"))
    ptx = volta.marked_as_volta(file.read_text(errors="replace"))
    file.write_text(ptx)
    (work / "volta.ptx").write_text(volta.for_the_assembler(ptx))
    done = nvcc.run([nvcc.require_installed()[0], "-cubin", f"-arch={volta.TURING}", "-Xptxas=-O0", "volta.ptx"], work)
    return done if done.returncode else None


def _first_error(log: str, status: int) -> str:
    if status < 0 or re.search(r"died due to signal|Killed signal|^Killed|No space left on device", log, re.M):
        raise NoVerdict(f"the compiler was stopped, probably for lack of memory or disk; try --jobs 1\n{log[-300:]}")
    if "unsupported GNU version" in log:
        raise NoVerdict("this nvcc does not support this g++; set NVCC_CCBIN to an older g++, or get a newer nvcc")
    first = _ERROR.search(log)
    text = _NEXT_DIAGNOSTIC.split(log[first.start() :], maxsplit=1)[0] if first else log
    return (
        "\n".join(line[:400] for line in text.strip().splitlines()[:LINES_OF_AN_ERROR]) or f"nvcc exited with {status}"
    )


def _failure(error: str) -> CompileFailed:
    first = error.partition("\n")[0]
    header = re.search(r"\b((?:cu(?:blas|sparse|solver|rand|fft|dnn)|nccl)\w*\.h): No such file", first)
    name = _LIBRARY_NAME.search(first) if re.search("undefined|not declared|does not name", first) else None
    if header or (name and not _has_headers_of(name[1])):
        return LacksHeader(
            f"it uses {(header or name)[1]}, and that library's headers are not installed; "  # type: ignore[index]
            "NVIDIA's wheels have them, as in `pip install nvidia-cublas`"
        )
    return CompileFailed(error)


def _has_headers_of(name: str) -> bool:
    folders = [*map(Path, _library_header_folders()), *(each.with_name("include") for each in nvcc.library_folders())]
    return any(any(folder.glob(f"{name[:4].lower()}*.h")) for folder in folders)


@functools.cache
def _own_text() -> list[str]:
    return [Path(__file__).with_name(name).read_text() for name in ("objects.py", "copies.py", "headers.py")]


@contextlib.contextmanager
def _progress(what: str) -> Iterator[None]:
    """Says nothing of a quick build."""
    began, ended = time.monotonic(), threading.Event()

    def report() -> None:
        wait, has_spoken = QUIET_SECONDS, False
        while not ended.wait(wait):
            sys.stderr.write(printable(f"building {what} ({time.monotonic() - began:.0f} s so far)\n"))
            wait, has_spoken = 60, True
        if has_spoken:
            sys.stderr.write(printable(f"finished {what} in {time.monotonic() - began:.0f} s\n"))

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        ended.set()
        reporter.join()
