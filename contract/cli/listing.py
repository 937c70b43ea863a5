"""What `kernelgate list` prints."""

from contract.errors import short_path
from contract.gates.checks import CHECKS
from contract.runner.selection import Selection
from contract.spec.model import Contract, Control, Kernel


def listing(loaded: Contract, sets: list[str], only: list[str]) -> list[str]:
    kernels, controls = Selection(tuple(sets), tuple(only)).subjects(loaded)
    lines = []
    for name in dict.fromkeys(kernel.set for kernel in kernels):
        own_kernels = [kernel for kernel in kernels if kernel.set == name]
        own_controls = [control for control in controls if control.kernel.set == name]
        lines += ["", f"{name}: {len(own_kernels)} kernels, {len(own_controls)} controls"]
        lines += _set_lines(own_kernels, own_controls)
    return lines


def _set_lines(kernels: list[Kernel], controls: list[Control]) -> list[str]:
    width = max(len(kernel.name) for kernel in [*kernels, *(control.kernel for control in controls)])
    lines = [f"  kernel   {kernel.name:<{width}}  {_about(kernel)}" for kernel in kernels]
    lines += [f"  control  {c.kernel.name:<{width}}  of {c.of.name}, expects {c.expect}" for c in controls]
    expected = {control.expect for control in controls}
    bare = [n for n, check in CHECKS.items() if n not in expected and any(check.cases(k, 0) for k in kernels)]
    return [*lines, f"  checks with no control: {', '.join(bare) or 'none'}"]


def _about(kernel: Kernel) -> str:
    facts = [short_path(kernel.source.main) if kernel.source else f"{kernel.launch} ({kernel.arrays})"]
    facts += [f"same as {kernel.same_as.name}"] if kernel.same_as else []
    facts += [
        f"{word} {', '.join(checks)}" for word, checks in (("known", kernel.known), ("waives", kernel.waive)) if checks
    ]
    return "; ".join(facts)
