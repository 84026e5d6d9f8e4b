"""An output style: a Markdown file, chosen by name, that says how replies read."""

from __future__ import annotations

from collections.abc import Iterable

from ..errors import PromptError
from ..section import FileSection
from .disk import Disk, Fresh, Places, StrPath
from .frontmatter import split_frontmatter
from .ledger import Ledger, file_section
from .priorities import PRIORITIES


def output_style(
    name: str, root: StrPath, *, home: StrPath | None = None, approved: Iterable[StrPath] = ()
) -> FileSection:
    """The style in `.claude/output-styles`, else `~/.claude/output-styles`, with this file name or `name:`."""
    places, cache = Places.of(root, home, approved=approved), Fresh[Ledger]()

    def load(disk: Disk) -> Ledger:
        ledger, others = Ledger(places, disk), []
        for base, boundary in ((places.root, places.root), (places.home, None)):
            for path in ledger.markdown_files(base / ".claude/output-styles", boundary):
                if (text := ledger.read(path, boundary)) is None:
                    continue
                document = split_frontmatter(text)
                if name.casefold() in (path.stem.casefold(), document.text("name").casefold()):
                    if document.fault:
                        ledger.complain(path, *document.fault)
                    ledger.note(path, "loaded", "output style")
                    ledger.content = document.body.strip()
                    return ledger
                others.append(path.stem)
        message = f"no output style is named {name!r}; the readable ones are: {', '.join(others) or 'none'}"
        ledger.complain(places.root / ".claude/output-styles", message)
        return ledger

    if (first := cache.get(load)).content is None:
        raise PromptError("; ".join(f"{problem.path}: {problem.message}" for problem in first.problems))
    priority = PRIORITIES["output_style"]
    return file_section("output_style", lambda _: cache.get(load), scope="project", priority=priority, after="rules")
