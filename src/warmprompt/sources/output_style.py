"""An output style: a Markdown file, chosen by name, that says how replies read."""

from __future__ import annotations

from collections.abc import Iterable

from ..errors import PromptError
from ..section import FileSection
from .disk import Fresh, Places, StrPath
from .frontmatter import split_frontmatter
from .ledger import Ledger, file_section
from .priorities import PRIORITIES


def output_style(
    name: str, root: StrPath, *, home: StrPath | None = None, approved: Iterable[StrPath] = ()
) -> FileSection:
    """The style in `.claude/output-styles`, else `~/.claude/output-styles`, with this file name or `name:`."""
    places = Places.of(root, home, approved=approved)
    cache = Fresh[Ledger]()

    def load(_touched: tuple[str, ...]) -> Ledger:
        return cache.get(lambda disk: _find_style(name, Ledger(places, disk)))

    first = load(())
    if first.content is None:
        raise PromptError("; ".join(f"{problem.path}: {problem.message}" for problem in first.problems))
    return file_section("output_style", load, scope="project", priority=PRIORITIES["output_style"], after="rules")


def _find_style(name: str, ledger: Ledger) -> Ledger:
    """Set the ledger's content to the named style, or record that there is none."""
    places = ledger.places
    in_project = places.root / ".claude/output-styles"
    in_home = places.claude_home / "output-styles"
    others = []
    for folder, boundary in ((in_project, places.root), (in_home, None)):
        for path in ledger.markdown_files(folder, boundary):
            text = ledger.read(path, boundary)
            if text is None:
                continue
            document = split_frontmatter(text)
            if name.casefold() not in (path.stem.casefold(), document.text("name").casefold()):
                others.append(path.stem)
                continue
            if document.fault:
                ledger.complain(path, document.fault.message, document.fault.line)
            ledger.note(path, "loaded", "output style")
            ledger.content = document.body.strip()
            return ledger
    readable = ", ".join(others) or "none"
    ledger.complain(in_project, f"no output style is named {name!r}; the readable ones are: {readable}")
    return ledger
