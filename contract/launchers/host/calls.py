"""Calls a C++ function through call.h: what it declares, its arguments, and what it returns."""

import ctypes
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contract.compile import pytorch
from contract.compile.entries import Parameter
from contract.compile.linking import demangled
from contract.devices.failures import LaunchRefused
from contract.launchers.arguments import AddressOf, View, WrongArguments, described, naming_argument, pack, wrong_count

CALL_FILE = "the contract's call"
"""What the compiler takes for the name of the file that holds the calls."""
REQUIRE_HINT = "If it is meant to reject this case, declare the cases that it takes in `require`."

Signature = tuple[str, int]
"""A function's name, and the number of arguments that it is given."""

_REPORT = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)
_HALF_KINDS = {
    **dict.fromkeys(("__half", "c10::Half", "cutlass::half_t"), "half"),
    **dict.fromkeys(("__nv_bfloat16", "c10::BFloat16", "cutlass::bfloat16_t"), "bfloat16"),
}
_WRAP_TENSOR = "_Z16THPVariable_WrapRKN2at10TensorBaseE"


class Stream(int):
    """The value of `stream` in `args`."""

    def __repr__(self) -> str:
        return "the stream"


@dataclass(frozen=True)
class Declared:
    """One parameter."""

    kinds: tuple[str, ...]
    """From the outside in, such as optional, list, signed."""
    size: int
    type_name: str

    def __str__(self) -> str:
        *outer, kind = self.kinds
        inner = self.type_name if kind in ("class", "enum") else described(Parameter(kind, self.size))
        return "".join({"optional": "None or ", "list": "a list, each "}[each] for each in outer) + inner

    @property
    def inner(self) -> "Declared":
        return Declared(self.kinds[1:], self.size, self.type_name)


def wrapper_for(signatures: Sequence[Signature]) -> str:
    """The text that is compiled in place of the first source. Line n of CALL_FILE is the nth function."""
    lines = [f'#include "{Path(__file__).with_name("call.h")}"', '#include "{}"', "namespace kernelgate_call {"]
    for count in sorted({count for _, count in signatures}):
        types = [f"kg_T{index}" for index in range(count)]
        lines.append(
            f"template <{', '.join(['size_t kg_n', 'class kg_R', *(f'class {each}' for each in types)])}> "
            f"std::enable_if_t<kg_n == {count}, Function<{', '.join(['kg_n', 'kg_R', *types])}>> "
            f"choose(kg_R (*kg_f)({', '.join(types)}), int) {{ return {{kg_f}}; }}"
        )
    calls = [f"KERNELGATE_CALL({i}, {count}, {' '.join(name.split())})" for i, (name, count) in enumerate(signatures)]
    return "\n".join([*lines, "}", f'#line 1 "{CALL_FILE}"', *calls, ""])


class HostFunction:
    def __init__(self, library: ctypes.CDLL, index: int, name: str) -> None:
        self.name, self._call = name, getattr(library, f"kernelgate_call{index}")
        self._call.restype = None
        self.parameters: list[Declared] = []
        self.address, self._takes_count = 0, False
        self._call(None, _REPORT(self._describe))

    def _describe(self, what: bytes, value: int) -> None:
        if what == b"parameter":
            kinds, size, mangled = ctypes.string_at(value).decode().split(";")
            name = demangled(f"_ZTS{mangled}").removeprefix("typeinfo name for ")
            *outer, kind = kinds.split()
            self.parameters.append(Declared((*outer, _HALF_KINDS.get(name, kind)), int(size), name))
        self.address = value if what == b"address" else self.address
        self._takes_count |= what == b"callable"

    def bound(self, args: Sequence[Any], texts: Sequence[str], address_of: AddressOf) -> "functools.partial[Any]":
        """Returns a function that makes the call, and returns its tensors, if it has any."""
        if not self._takes_count:
            raise wrong_count(self.name, [str(each) for each in self.parameters], len(args))
        packer, pointers = _Packer(address_of), []
        for index, (value, declared) in enumerate(zip(args, self.parameters, strict=False)):
            try:
                pointers.append(packer.pointer_to(value, declared))
            except WrongArguments as error:
                raise naming_argument(error, index, texts, self.name, str(declared)) from None
        return functools.partial(self._run, (ctypes.c_void_p * (len(pointers) + 1))(*pointers), packer)

    def _run(self, pointers: Any, keeps_them_alive: object) -> Any:
        tensors: list[Any] = []
        failures: list[str] = []

        def report(what: bytes, value: int | None) -> None:
            if what == b"tensor":
                tensors.append(_tensor_at(value) if value else None)
                return
            text = ctypes.string_at(value or 0).decode(errors="replace")
            failures.append(f"returned {text}" if what == b"error" else f"threw: {without_stack(text)}\n{REQUIRE_HINT}")

        self._call(pointers, _REPORT(report))
        if failures:
            raise LaunchRefused(f"the function {self.name} {failures[0]}")
        return tuple(tensors) or None


def without_stack(message: str) -> str:
    """PyTorch adds dozens of C++ frames to its own."""
    return re.split(r"\n+(?:Exception raised from|frame #0)", message)[0].strip()


class _Packer:
    """Lays values out as call.h reads them, and keeps them alive."""

    def __init__(self, address_of: AddressOf) -> None:
        self._address_of, self._kept = address_of, list[Any]()

    def pointer_to(self, value: Any, declared: Declared) -> int:
        kind = declared.kinds[0]
        if kind == "optional":
            return 0 if value is None else self.pointer_to(value, declared.inner)
        if kind == "list" and isinstance(value, tuple):
            items = b"".join(_word(self.pointer_to(item, declared.inner)) for item in value)
            return self._keep(_word(len(value)) + _word(self._keep(items)))
        if kind == "tensor" and _is_tensor(value):
            self._kept.append(value)
            return self._keep(_word(value._cdata))
        if kind == "tensor" and isinstance(value, View):
            raise WrongArguments("so the kernel needs `arrays: torch`")
        if isinstance(value, str) and (kind == "text" or declared.type_name == "char const*"):
            text = self._keep(value.encode() + b"\0")
            return text if kind == "text" else self._keep(_word(text))
        if isinstance(value, Stream) and (kind == "stream" or declared.type_name in ("void*", "long", "unsigned long")):
            return self._keep(_word(value))
        if kind == "stream" and (value is None or (type(value) is int and value == 0)):
            return self._keep(_word(0))
        if kind == "class":
            raise WrongArguments("which `args` cannot make; call it from a few lines of your own in the first source")
        if kind in ("list", "tensor", "text", "stream") or isinstance(value, Stream):
            given = "a tensor" if _is_tensor(value) or isinstance(value, View) else repr(value)
            raise WrongArguments(f"and the launch gives {given}")
        if kind == "enum":
            kind = "signed" if isinstance(value, int) and value < 0 else "unsigned"
        return self._keep(pack(self._as_views(value), Parameter(kind, declared.size), self._address))

    def _as_views(self, value: Any) -> Any:
        """Where a pointer is wanted, one of PyTorch's tensors stands for its data."""
        if _is_tensor(value):
            self._kept.append(value)
            return View("", tuple(value.shape), 0, value.data_ptr())
        return tuple(map(self._as_views, value)) if isinstance(value, tuple) else value

    def _address(self, view: View) -> int:
        return self._address_of(view) if view.buffer else view.offset

    def _keep(self, content: bytes) -> int:
        """On a boundary that suits any struct."""
        buffer = ctypes.create_string_buffer(len(content) + 128)
        address = ctypes.addressof(buffer) + -ctypes.addressof(buffer) % 128
        ctypes.memmove(address, content, len(content))
        self._kept.append(buffer)
        return address


def _word(value: int) -> bytes:
    return value.to_bytes(8, "little")


def _is_tensor(value: Any) -> bool:
    return hasattr(type(value), "data_ptr")


def _tensor_at(address: int) -> Any:
    wrap = getattr(ctypes.PyDLL(str(pytorch.library("torch_python"))), _WRAP_TENSOR)
    wrap.restype = ctypes.py_object
    return wrap(ctypes.c_void_p(address))
