"""The lines of host code that a launcher can run. The compiler gives such lines only for device code."""

from collections.abc import Collection
from pathlib import Path

from contract.compile.declarations import Program
from contract.spec.sources import Source


def host_lines(source: Source, roots: Collection[str]) -> frozenset[tuple[Path, int]]:
    """Of the host functions that the root words reach by name, through macros and through Python bindings."""
    program = Program(source.files, source.flags)
    words, lines = set(roots), set[tuple[Path, int]]()
    for each, file in program.file_of.items():
        for binding in each.bindings:
            if binding.name in roots:
                words.update(binding.words)
                if body := binding.lambda_body:
                    first, last = each.tokens[body].line, each.tokens[each.tokens.close(body)].line
                    lines.update((file, line) for line in range(first, last + 1))
    reached, _ = program.reach(words, lambda each: program.is_for_host(each) and not each.bindings)
    return frozenset(lines.union((program.file_of[f], line) for f in reached if f.is_function for line in f.lines))
