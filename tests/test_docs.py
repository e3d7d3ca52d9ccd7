"""The examples in the README and the docs run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

import sacb
from sacb.cli import app
from sacb.policies import POLICIES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, command):
    text, namespace, policies = page.read_text(encoding="utf-8"), {"__name__": "docs"}, dict(POLICIES)
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    try:
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            if language == "python":
                exec(compile(block, page.name, "exec"), namespace)
            for line in (
                re.findall(r"^sacb (.*)", block.replace("\\\n", ""), re.MULTILINE) if language == "sh" else ()
            ):
                run = command(*shlex.split(line, comments=True))
                assert run.status == 0, run.err
    finally:
        POLICIES.clear()
        POLICIES.update(policies)


def test_the_reference_has_every_public_name_and_command():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    commands = [command.name or command.callback.__name__ for command in app.registered_commands]
    methods = [name for name in vars(sacb.Bandit) if not name.startswith("_")]
    names = [*sacb.__all__, *methods, *(f"sacb {command}" for command in commands)]
    assert [name for name in names if not re.search(rf"`(Bandit\.)?{name}\b", text)] == []


def test_the_architecture_guide_names_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"))
    assert len(paths) > 50
    assert [
        path for path in paths if not any((top / path).exists() for top in (ROOT, ROOT / "src/sacb"))
    ] == []
