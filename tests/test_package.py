"""The shape of the package: its layers and its public names."""

import ast
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest
from rich.text import Text
from typer.testing import CliRunner

import warmprompt
from warmprompt.cli import app

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "warmprompt"
LAYERS = [
    {"errors", "events", "plain", "prices", "profiles", "section", "sync", "tokens", "usage", "wording"},
    {"assembly", "cache", "request_log"},
    {"habits", "wire"},
    {"conversation"},
    {"prompt"},
    {"audit"},
    {"clients", "otel", "report", "sections", "sources", "testing"},
    {"cli"},
    {"__init__", "__main__"},
]


def layer(module):
    return next(index for index, names in enumerate(LAYERS) if module.split(".")[1] in names)


def test_importing_loads_no_third_party_module():
    code = "import sys; before = set(sys.modules); from warmprompt import Prompt; print(*set(sys.modules) - before)"
    loaded = {name.split(".")[0] for name in subprocess.check_output([sys.executable, "-c", code], text=True).split()}
    assert loaded - sys.stdlib_module_names == {"warmprompt"}


def test_the_public_names_are_few_and_each_is_documented():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert len(warmprompt.__all__) <= 27
    assert [name for name in warmprompt.__all__ if f"`{name}" not in reference] == []
    assert [name for name in warmprompt.__all__ if getattr(warmprompt, name).__doc__.startswith(f"{name}(")] == []


def test_the_todo_example_shows_a_small_cost_beside_a_large_one(tmp_path):
    output = subprocess.check_output([sys.executable, ROOT / "examples" / "todo_change.py"], cwd=tmp_path, text=True)
    ours, rebuilt = (int(number.replace(",", "")) for number in re.findall(r"([\d,]+)  with", output))
    assert 0 < ours <= 60 < 10_000 < rebuilt


@pytest.mark.parametrize(("command", "usage"), [("show", "[OPTIONS] [DIR]"), ("audit", "[OPTIONS] [LOG]...")])
def test_a_usage_line_marks_its_argument_once(command, usage):
    assert usage in Text.from_ansi(CliRunner().invoke(app, [command, "--help"]).output).plain


def imports():
    """(module, source, name) for each relative import in the package."""
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                yield from ((module, source, alias.name) for alias in node.names)


def test_imports_point_down_the_layers():
    assert [(module, source) for module, source, name in imports() if layer(f"{source}.{name}") > layer(module)] == []


def test_only_the_pipeline_calls_a_stage():
    def stage(module):
        return module.partition(".stages.")[2].partition(".")[0]

    calls = {(module, stage(source)) for module, source, name in imports() if stage(source) and name[0].islower()}
    from_outside = {(module, called) for module, called in calls if stage(module) != called}
    helpers = {("warmprompt.conversation.stages.mark", "bets")}
    assert {module for module, _ in from_outside - helpers} == {"warmprompt.conversation.pipeline"}


def test_clients_do_not_import_the_audit():
    assert [module for module, source, _ in imports() if ".clients." in module and ".audit" in source] == []


def test_no_private_name_is_used_outside_its_file():
    assert [(module, name) for module, _, name in imports() if name.startswith("_")] == []
    for path in PACKAGE.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        defined = {*re.findall(r"(?:self\.|def |^    )(_[a-z]\w*)", source, re.MULTILINE), "_replace", "_asdict"}
        used = {node.attr for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)}
        assert {name for name in used if re.match("_[a-z]", name)} <= defined, path.name
