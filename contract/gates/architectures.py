"""Which of a contract's targets take other code than the architecture of the run does."""

import functools
import operator
import re
from collections.abc import Mapping

from contract.gates.dispatch import Dispatch
from contract.launchers.kinds import kind_of
from contract.spec.files import files_of
from contract.spec.functions import Function
from contract.spec.model import Kernel
from contract.spec.targets import capability, target_for

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_IS_DEFINED = re.compile(r"\b(?:defined\s*\(?|ifn?def)\s*__CUDA_ARCH__\b")
_COMPARED = re.compile(r"\b__CUDA_ARCH__\s*\)?\s*(<=|>=|==|!=|<|>)\s*(\d+)(?=\s*(?:$|[)?;&|]))", re.M)
_FEATURE = re.compile(r"\b__CUDA_ARCH_FEAT_SM(\d+)_ALL\b")
_ANY_OTHER_FEATURE = re.compile(r"__CUDA_ARCH_(?:FEAT|HAS_FEATURE|SPECIFIC|FAMILY_SPECIFIC)|NV_HAS_FEATURE_SM")
_ANY_OTHER_USE = re.compile(r"__CUDA_ARCH|\bNV_(?:IF|DISPATCH)_(?:ELSE_)?TARGET")
_ASKS_THE_DEVICE = re.compile(r"(?:\.|->)major\b|ComputeCapability|COMPUTE_CAPABILITY|device_capability")
_OPERATORS = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip


def other_targets(kernel: Kernel, arch: str, dispatches: Mapping[str, Dispatch] | None = None) -> dict[str, list[str]]:
    """By the first of them, each group of targets that share code, or launches, which `arch` does not take."""
    kind = kind_of(kernel)
    own = target_for(arch, kernel.targets, kernel.source.files.values() if kernel.source else ())
    others = [target for target in kernel.targets if target != own]
    if not others or not kind.sees_launches:
        return {}
    text, groups = _text_of(kernel), dict[object, list[str]]()
    comparisons, features = sorted(set(_COMPARED.findall(text))), sorted(set(_FEATURE.findall(text)))
    rest = _FEATURE.sub("", _COMPARED.sub("", _IS_DEFINED.sub("", text)))
    # A macro or a variable may carry the number anywhere, and then every GPU is taken to differ.
    is_opaque = kind.differs_by_target or bool(_ANY_OTHER_USE.search(rest))
    is_opaque |= kind.builds_host_code and bool(_ASKS_THE_DEVICE.search(text))
    asks_for_suffix = bool(_ANY_OTHER_FEATURE.search(rest))

    def path_of(target: str) -> object:
        major, minor = capability(target)
        number = 100 * major + 10 * minor
        return (
            target if asks_for_suffix else is_opaque and number,
            tuple(_OPERATORS[sign](number, int(bound)) for sign, bound in comparisons),
            tuple(target == f"sm_{feature}a" for feature in features),
            (dispatches or {}).get(target),
        )

    for target in others:
        if path_of(target) != path_of(own):
            groups.setdefault(path_of(target), []).append(target)
    return {group[0]: group for group in groups.values()}


def _text_of(kernel: Kernel) -> str:
    launchers = [steps for steps in (kernel.setup, kernel.launch) if isinstance(steps, Function)]
    files = files_of(kernel, launchers) if launchers else {}
    files |= {file: text.encode() for file, text in kernel.source.files.items()} if kernel.source else {}
    code = [_code_if_telling(content, file.suffix == ".py") for file, content in files.items()]
    return "\n".join([*code, *(kernel.source.flags if kernel.source else ())])


@functools.lru_cache(maxsize=1024)
def _code_if_telling(content: bytes, is_python: bool) -> str:
    """Most files say nothing of the architecture, and are the same in every kernel and control."""
    text = content.decode(errors="replace")
    code = text if is_python else _COMMENT.sub("", text)
    return code if any(each.search(code) for each in (_ANY_OTHER_USE, _ANY_OTHER_FEATURE, _ASKS_THE_DEVICE)) else ""
