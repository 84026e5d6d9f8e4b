"""The globs of a rule's `paths:` and of excludes.

A path is matched name by name, and `fnmatch` never backtracks over a star, so no pattern can stall a request.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import bracex

MAX_PATTERNS = 1000
MAX_LENGTH = 512
_MISTAKES = {
    r"(?<!\\)\[[^]]*$": "a [ is never closed",
    r"\[:\w+:\]|[@+!?*]\([^)]*\|": "write [0-9] for [[:digit:]], and {a,b} for @(a|b)",
    r"[“”‘’]": "it has typographic quotes; use straight ones",
    r"\*(\.\w+|\.\{[^}]*\})?\s+\S*[*/]": "it looks like several; put commas between them",
}
_WINDOWS_SEPARATOR = re.compile(r"\\(?![][(){} ])")
_WILDCARD = re.compile(r"[*?[]")
#: How a path outside the project starts. Only `**` and the name itself stand for these.
_ANCHORS = ("", "..", "~")

_Names = tuple[str, ...]


@dataclass(frozen=True)
class Globs:
    """Matches a path with `/` between its parts if any pattern does and no `!pattern` does."""

    patterns: tuple[str, ...]
    faults: tuple[str, ...]
    _wanted: tuple[_Names, ...]
    _unwanted: tuple[_Names, ...]

    @classmethod
    def of(cls, patterns: Iterable[str]) -> Globs:
        patterns, faults = tuple(patterns), []
        wanted: list[_Names] = []
        unwanted: list[_Names] = []
        for pattern in patterns:
            try:
                expanded = _expanded(pattern.removeprefix("!"), MAX_PATTERNS - len(wanted) - len(unwanted))
                (unwanted if pattern.startswith("!") else wanted).extend(map(_names, expanded))
            except ValueError as error:
                faults.append(f"the pattern {pattern[:80]!r} matches nothing: {error}")
        if unwanted and not wanted and not faults:
            faults.append('patterns that all start with ! match nothing; add what they are taken from, such as "**"')
        return cls(patterns, tuple(faults), tuple(wanted), tuple(unwanted))

    def match(self, path: str) -> bool:
        names = path.split("/")
        return any(_match(p, names) for p in self._wanted) and not any(_match(p, names) for p in self._unwanted)


def forward_slashes(pattern: str) -> str:
    return _WINDOWS_SEPARATOR.sub("/", pattern)


def rule_patterns(items: Iterable[str]) -> Iterator[str]:
    """Each pattern of a list or of a comma-separated text, relative to the rule's project."""
    for item in items:
        depth, pieces = 0, [""]
        for letter in item:
            depth += (letter == "{") - (letter == "}")
            if letter in ",\n" and depth <= 0:
                pieces.append("")
            elif not (letter == " " and pieces[-1].endswith(",")):  # as in {ts, tsx}
                pieces[-1] += letter
        for piece in filter(None, map(str.strip, pieces)):
            yield re.sub(r"^(!?)/", r"\1./", forward_slashes(piece))


def _expanded(pattern: str, room: int) -> list[str]:
    if len(pattern) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH} characters")
    for mistake, why in _MISTAKES.items():
        if re.search(mistake, pattern):
            raise ValueError(why)
    try:
        if room > 0:
            return bracex.expand(forward_slashes(pattern), keep_escapes=True, limit=room)
    except (bracex.ExpansionLimitException, RecursionError):
        pass
    raise ValueError(f"with braces expanded, there are more than {MAX_PATTERNS} patterns")


def _names(pattern: str) -> _Names:
    """A pattern's parts, as `fnmatch` spells them."""
    spelled = re.sub(r"\\(.)", lambda escape: "[[]" if escape[1] == "[" else escape[1], pattern.replace("[^", "[!"))
    names = [name for at, name in enumerate(spelled.split("/")) if name != "." and (name or not at)]
    may_be_folder = pattern.endswith("/") or not _WILDCARD.search(names[-1] if names else "")
    return (*names, "**") if may_be_folder else tuple(names)


def _match(pattern: _Names, names: Sequence[str]) -> bool:
    reached: Sequence[int] = [0]  # how many names the pattern so far can cover, the fewest first
    for glob in pattern:
        if glob == "**":
            reached = range(reached[0], len(names) + 1)
        elif not (reached := [at + 1 for at in reached if at < len(names) and _fits(glob, names[at])]):
            return False
    return reached[-1] == len(names)


def _fits(glob: str, name: str) -> bool:
    # Web frameworks name folders [id], and few people escape that.
    return glob == name or (name not in _ANCHORS and fnmatchcase(name, glob))
