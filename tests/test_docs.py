"""The code in the README and the manual runs, page by page, in an empty folder.

A block with a `title` is a file, and is written out. `python` blocks run in one namespace, and
`sh` blocks run as commands. `bash` blocks take minutes or need more than the page gives, so only
their flags are checked.
"""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

import shieldwall as sw
from shieldwall.cli import application

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
COMMANDS = get_command(application()).commands


def command_lines(block):
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] in (["shieldwall"], ["scripts/run"]):
            yield words[1:], int("# status 1" in line)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.stem == "experiments"))
        for page in PAGES
        if re.search("^```(python|sh|bash)", page.read_text(), re.MULTILINE)
    ],
    ids=lambda page: page.stem,
)
def test_the_code_of_a_page(page, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, title, block in BLOCK.findall(page.read_text()):
        if title:
            Path(title).write_text(block)
        elif language == "python":
            exec(compile(block, page.name, "exec"), namespace)
        elif language == "sh":
            for arguments, expected in command_lines(block):
                status, _, errors = command(*arguments)
                assert status == expected, (arguments, errors)
        elif language == "bash":
            for (name, *arguments), _ in command_lines(block):
                COMMANDS[name].make_context(name, arguments)


def test_the_reference_lists_every_command_and_public_name():
    commands, names = ((ROOT / "docs" / page).read_text() for page in ("commands.md", "api.md"))
    assert [name for name in COMMANDS if f"`{name}" not in commands] == []
    assert [name for name in sw.__all__ if not re.search(rf"\.{name}$", names, re.MULTILINE)] == []
