"""The examples in the README and the docs run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

import sacb
from sacb.cli import app
from sacb.policies import POLICIES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """As GitHub makes them: a heading's text in lower case, with hyphens for spaces and no punctuation."""
    headings = re.findall(r"^#+ (.*)", re.sub(r"\]\([^)]*\)", "", prose_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each local link or image."""
    links = re.findall(r'(?:\]\(|src=")(?!http)([^)"#]*)#?([^)"]*)', prose_of(page))
    return [((page.parent / path if path else page).resolve(), anchor) for path, anchor in links]


def broken_links(page):
    return [
        (target.name, anchor)
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A shop's day\n```sh\n# code\n```\n[a](#a-shops-day) [b](page.md#code) [c](gone.md)")
    assert broken_links(page) == [("page.md", "code"), ("gone.md", "")]


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links_of(ROOT / "README.md")}
    assert [name_of(page) for page in PAGES[1:] if page.resolve() not in listed] == []


def test_the_source_names_pages_that_exist():
    source = "\n".join(file.read_text(encoding="utf-8") for file in (ROOT / "src").rglob("*.py"))
    paths = re.findall(r"\bdocs/[\w/-]+\.md", source)
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_examples_run(page, command):
    text, namespace, policies = page.read_text(encoding="utf-8"), {"__name__": "docs"}, dict(POLICIES)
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
    text = (ROOT / "docs" / "reference" / "api.md").read_text(encoding="utf-8")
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
