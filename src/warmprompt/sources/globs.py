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
        """Compile patterns. One that cannot be used matches nothing, and `faults` says why."""
        patterns = tuple(patterns)
        faults = []
        wanted: list[_Names] = []
        unwanted: list[_Names] = []
        for pattern in patterns:
            room = MAX_PATTERNS - len(wanted) - len(unwanted)
            try:
                compiled = [_split_pattern(each) for each in _expand_braces(pattern.removeprefix("!"), room)]
            except ValueError as error:
                faults.append(f"the pattern {pattern[:80]!r} matches nothing: {error}")
                continue
            if pattern.startswith("!"):
                unwanted += compiled
            else:
                wanted += compiled
        if unwanted and not wanted and not faults:
            faults.append('patterns that all start with ! match nothing; add what they are taken from, such as "**"')
        return cls(patterns, tuple(faults), tuple(wanted), tuple(unwanted))

    def match(self, path: str) -> bool:
        names = path.split("/")
        if not any(_match(pattern, names) for pattern in self._wanted):
            return False
        return not any(_match(pattern, names) for pattern in self._unwanted)


def forward_slashes(pattern: str) -> str:
    return _WINDOWS_SEPARATOR.sub("/", pattern)


def rule_patterns(items: Iterable[str]) -> Iterator[str]:
    """Yield each pattern of a list or of a comma-separated text. A leading `/` means the rule's project."""
    for item in items:
        for piece in _split_outside_braces(item):
            if pattern := piece.strip():
                yield re.sub(r"^(!?)/", r"\1./", forward_slashes(pattern))


def _split_outside_braces(text: str) -> list[str]:
    """Split at commas and line ends. Inside braces, only drop the spaces after a comma, as in `{ts, tsx}`."""
    depth = 0
    pieces = [""]
    for letter in text:
        if letter == "{":
            depth += 1
        elif letter == "}":
            depth -= 1
        if letter in ",\n" and depth <= 0:
            pieces.append("")
        elif letter != " " or not pieces[-1].endswith(","):
            pieces[-1] += letter
    return pieces


def _expand_braces(pattern: str, room: int) -> list[str]:
    """Expand a pattern into at most `room` patterns, or raise `ValueError` with what is wrong with it."""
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


def _split_pattern(pattern: str) -> _Names:
    """Split a pattern at `/` into globs for `fnmatch`. One that may name a folder also matches all inside it."""
    spelled = re.sub(r"\\(.)", _unescape, pattern.replace("[^", "[!"))
    first, *rest = spelled.split("/")
    # An empty first name is kept: it marks an absolute path.
    names = [] if first == "." else [first]
    names += [name for name in rest if name not in ("", ".")]
    ends_with_wildcard = bool(names) and _WILDCARD.search(names[-1])
    if pattern.endswith("/") or not ends_with_wildcard:
        names.append("**")
    return tuple(names)


def _unescape(escape: re.Match[str]) -> str:
    """Spell an escaped character for `fnmatch`, which knows no backslash."""
    return "[[]" if escape[1] == "[" else escape[1]


def _match(pattern: _Names, names: Sequence[str]) -> bool:
    reached: Sequence[int] = [0]  # how many names the pattern so far can cover, the fewest first
    for glob in pattern:
        if glob == "**":
            reached = range(reached[0], len(names) + 1)
        else:
            reached = [at + 1 for at in reached if at < len(names) and _match_name(glob, names[at])]
        if not reached:
            return False
    return reached[-1] == len(names)


def _match_name(glob: str, name: str) -> bool:
    if glob == name:  # web frameworks name folders [id], and few people escape that
        return True
    return name not in _ANCHORS and fnmatchcase(name, glob)
