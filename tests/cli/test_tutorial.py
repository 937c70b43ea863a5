"""Follows the guides docs/tutorial.md and docs/pytorch.md with the installed wheel."""

import re

import pytest

from tests.support import ROOT, needs_nvcc

# A comment names the file to save, since MkDocs takes nothing but the language after a fence.
BLOCK = re.compile(r"^(?:<!-- (file|append): (\S+) -->\n)?```(\w+)\n(.*?)^```$", re.S | re.M)


def shows(shown, output):
    """`...` stands for any text within a line, or for any lines where it is alone."""
    lines = [
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in shown.splitlines()
    ]
    return re.fullmatch("".join(lines), output) is not None


@pytest.mark.parametrize(
    ("shown", "is_match"), [("a ...\n...\nd", True), ("...", True), ("a ...\nd", False), ("...\nc", False), ("", False)]
)
def test_only_marked_text_may_be_left_out(shown, is_match):
    assert shows(shown, "a b\nc\nd\n") == is_match


def follow(page, installed, folder):
    for mode, name, language, text in BLOCK.findall((ROOT / "docs" / page).read_text()):
        if mode:
            with (folder / name).open("a" if mode == "append" else "w") as file:
                file.write(text)
            continue
        assert language == "console", f"this block is neither saved nor run:\n{text}"
        for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
            command, _, shown = step.partition("\n")
            ran = installed.shell(command, folder)
            assert ran.code == 0 and shows(shown, ran.stdout), f"$ {command}\n{ran}"


@needs_nvcc
def test_each_command_prints_what_the_tutorial_shows(installed, tmp_path):
    follow("tutorial.md", installed, tmp_path)
    copied = tmp_path / ".github" / "workflows" / "kernelgate.yml"
    assert copied.read_text() == (ROOT / "examples" / "github-workflow.yml").read_text()


@needs_nvcc
@pytest.mark.long
def test_each_command_prints_what_the_pytorch_guide_shows(installed, tmp_path):
    pytest.importorskip("torch")
    follow("pytorch.md", installed, tmp_path)
