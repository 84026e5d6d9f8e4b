"""The manual against the product: its examples run, its links lead somewhere, and its tables leave nothing out."""

import inspect
import re
from dataclasses import fields
from pathlib import Path

import pytest
from mocks import anthropic_client, openai_client

from warmprompt import CallReport, Conversation, Profile, Prompt, Section, Totals, wrap
from warmprompt.clients.entry import ENTRY_VERSION
from warmprompt.conversation import pipeline
from warmprompt.conversation.state.dump import STATE_VERSION
from warmprompt.habits.sharing import HABITS_VERSION
from warmprompt.request_log import LOG_VERSION

ROOT = Path(__file__).parents[1]
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def examples(page):
    return [code for language, code in CODE_BLOCK.findall(text_of(page)) if language == "python"]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", CODE_BLOCK.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def arguments(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "client")]


def public(names):
    return [name for name in names if not name.startswith("_")]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"client": anthropic_client([]), "openai_client": openai_client([]), "__name__": "example"}
    for code in examples(page):
        exec(compile(code, page.name, "exec", dont_inherit=True), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", CODE_BLOCK.sub("", text_of(page))):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = re.findall(
        r"^\| \[.+?\]\(docs/([\w-]+\.md)\)", text_of("README.md").partition("## Manual")[2], re.MULTILINE
    )
    assert sorted(listed) == [page.name for page in DOCS]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        pytest.param("wrap.md", arguments(wrap), id="wrap"),
        pytest.param("api.md", arguments(Prompt) + arguments(Prompt.start), id="Prompt"),
        pytest.param("api.md", arguments(Section), id="Section"),
        pytest.param("api.md", public(vars(Conversation)), id="Conversation"),
        pytest.param("api.md", public(field.name for field in fields(Totals)), id="Totals"),
        pytest.param("api.md", [field.name for field in fields(CallReport)], id="CallReport"),
        pytest.param("providers.md", [field.name for field in fields(Profile)], id="Profile"),
    ],
)
def test_each_option_and_field_is_in_a_table(page, names):
    tables = "\n".join(line for line in text_of(f"docs/{page}").splitlines() if line.startswith("|"))
    mentioned = re.findall(r"\w+", " ".join(re.findall(r"`(.+?)`", tables)))
    assert [name for name in names if name not in mentioned] == []


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|/)|tests/\w+)`", text_of("docs/architecture.md"))
    assert "conversation/pipeline.py" in paths
    folders = {path: ROOT if path.startswith("tests/") else ROOT / "src" / "warmprompt" for path in paths}
    assert [path for path, folder in folders.items() if not (folder / path).exists()] == []


def test_the_architecture_lists_the_stages_in_the_order_of_the_pipeline():
    called = dict.fromkeys(re.findall(r"(?<![.\w])(\w+)\(", inspect.getsource(pipeline.lay_out)))
    functions = {name: value for name, value in vars(pipeline).items() if inspect.isfunction(value)}
    stages = [name for name in called if name in functions and ".stages." in functions[name].__module__]
    assert re.findall(r"^\|[ \d]*\| `(\w+)` \|", text_of("docs/architecture.md"), re.MULTILINE) == stages


def test_the_architecture_gives_the_versions_that_are_written():
    stated = dict(re.findall(r"^\| ([\w ]+) \| (\d+) \|", text_of("docs/architecture.md"), re.MULTILINE))
    written = {
        "Dump": STATE_VERSION,
        "Store entry": ENTRY_VERSION,
        "Habits": HABITS_VERSION,
        "Request log": LOG_VERSION,
    }
    assert {name: int(stated[name]) for name in written} == written
