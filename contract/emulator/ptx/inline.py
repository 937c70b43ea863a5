"""Flattens a kernel and the functions it calls into one list of instructions."""

from dataclasses import replace

from .parser import parse_body
from .syntax import Address, Body, Group, Instruction, Label, Name, Operand, PtxFunction, PtxModule, PtxVariable

MAX_INSTRUCTIONS = 200_000

# Calls into the driver, and the pseudo-instructions that stand for them.
_SYSTEM_CALLS = {"vprintf": "printf", "__assertfail": "assertfail"}


def flatten(module: PtxModule, entry: PtxFunction) -> Body:
    body: Body = []
    parameters = {parameter.name: parameter for parameter in entry.parameters}
    for statement in parse_body(module, entry, parameters, None):
        _append(module, statement, body, (entry.name,))
    return body


def _append(module: PtxModule, statement: Instruction | Label, body: Body, callers: tuple[str, ...]) -> None:
    if isinstance(statement, Label) or statement.name != "call":
        body.append(statement)
        return
    results, target, arguments = _call_parts(statement)
    if target in _SYSTEM_CALLS:
        slots = tuple(Address(item, 0) for item in (*results, *arguments))
        body.append(replace(statement, name=_SYSTEM_CALLS[target], modifiers=(), operands=slots))
        return
    callee = module.functions.get(target)
    if callee is None:
        raise statement.unsupported(f"the PTX does not define `{target}`")
    if target in callers:
        raise statement.unsupported(f"`{target}` is recursive")
    if len(body) > MAX_INSTRUCTIONS:
        raise statement.unsupported(f"with its calls inlined, the kernel passes {MAX_INSTRUCTIONS:,} instructions")
    formals, actuals = (*callee.results, *callee.parameters), (*results, *arguments)
    if len(formals) != len(actuals) or any(formal.space != "param" for formal in formals):
        raise statement.unsupported("arguments and results must be passed in .param variables")

    returned = Label("returned")
    inner = parse_body(
        module, callee, {f.name: a for f, a in zip(formals, actuals, strict=True)}, statement.location.source
    )
    if statement.guard is not None:
        called = Label("called")
        jump = Instruction("bra", (), (called,), statement.location, statement.guard)
        body += [jump, replace(jump, operands=(returned,), guard=None), called]
    for item in inner:
        _append(module, _as_inlined(item, returned), body, (*callers, target))
    body.append(returned)


def _call_parts(call: Instruction) -> tuple[tuple[Operand, ...], str, tuple[Operand, ...]]:
    operands = list(call.operands)
    results = operands.pop(0) if operands and isinstance(operands[0], Group) else Group(())
    if not operands or not isinstance(operands[0], Name):
        raise call.unsupported("it calls through a function pointer")
    arguments = operands[1] if len(operands) > 1 else Group(())
    if not isinstance(results, Group) or not isinstance(arguments, Group):
        raise call.unsupported("its arguments are not a list")
    if not all(isinstance(item, PtxVariable) for item in (*results.items, *arguments.items)):
        raise call.unsupported("arguments and results must be passed in .param variables")
    return results.items, operands[0].text, arguments.items


def _as_inlined(statement: Instruction | Label, returned: Label) -> Instruction | Label:
    if isinstance(statement, Label):
        return statement
    if statement.name == "ret":
        return replace(statement, name="bra", modifiers=(), operands=(returned,))
    # A device function's parameters live in the thread's local memory.
    modifiers = tuple("local" if word in ("param", "param::func") else word for word in statement.modifiers)
    return replace(statement, modifiers=modifiers)
