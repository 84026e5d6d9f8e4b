"""What the frontmatter of an instruction file means: the paths that a rule is for, and keys that are ignored."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from .frontmatter import Frontmatter
from .globs import Globs, rule_patterns
from .ledger import Ledger
from .loader import Source

#: What other tools, or a slip, call `paths`.
_NOT_PATHS = ("globs", "glob", "applyto", "path")
_LABELS = ("description", "name", "title")
_EVERY_PATH = {"**", "**/*"}


@dataclass(frozen=True)
class PathRule:
    """A rule that waits until a path that matches its globs is touched."""

    source: Source
    document: Frontmatter
    base: Path  #: The folder that the globs are relative to.
    globs: Globs


def rule_scope(path: Path, document: Frontmatter, ledger: Ledger) -> Globs | None:
    """Return the paths that a rule is for. None means all, which is also what a broken declaration comes to."""
    if document.fault:
        return None
    paths = document.fields.get("paths")
    if paths is None:
        _report_ignored_keys(path, document, ledger)
        return None
    if paths.items is None:
        ledger.complain(path, "paths: must be globs in quotes, so the rule always loads", paths.line)
        return None
    globs = Globs.of(rule_patterns(paths.items))
    if not globs.patterns:
        ledger.complain(path, "paths: is empty, so the rule always loads", paths.line, "warning")
        return None
    for fault in globs.faults:
        ledger.complain(path, fault, paths.line)
    return globs


def _report_ignored_keys(path: Path, document: Frontmatter, ledger: Ledger) -> None:
    for key, field in document.fields.items():
        if key in _NOT_PATHS:
            if set(field.items or ()) - _EVERY_PATH:
                ledger.complain(path, f"{key}: is ignored, so the rule always loads; use paths:", field.line)
        elif key not in _LABELS:
            ledger.complain(path, f"{key}: is ignored; only paths: is read", field.line, "warning")


def report_dropped_fields(path: Path, document: Frontmatter, ledger: Ledger) -> None:
    """Warn of frontmatter in a CLAUDE.md or AGENTS.md that may be an instruction, such as `Important: never push`."""
    if document.fault:
        return
    for key, field in document.fields.items():
        if key not in (*_LABELS, *_NOT_PATHS, "paths", "alwaysapply"):
            message = f"{key}: is frontmatter, which the model is not told; move an instruction below it"
            ledger.complain(path, message, field.line, "warning")
