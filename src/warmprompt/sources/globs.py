"""The globs of a rule's `paths:` and of excludes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from wcmatch import glob
from wcmatch._wcparse import PatternLimitException  # raised by public functions, but not exported

MAX_PATTERNS = 1000
MAX_LENGTH = 4096
_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.FORCEUNIX


@dataclass(frozen=True)
class Globs:
    """Matches a path with `/` between its parts if any pattern does and no `!pattern` does."""

    patterns: tuple[str, ...]
    faults: tuple[str, ...]
    _wanted: tuple[re.Pattern[str], ...]
    _unwanted: tuple[re.Pattern[str], ...]

    @classmethod
    def of(cls, patterns: Iterable[str]) -> Globs:
        patterns, faults = tuple(patterns), []
        wanted: list[re.Pattern[str]] = []
        unwanted: list[re.Pattern[str]] = []
        for pattern in patterns:
            try:
                room = MAX_PATTERNS - len(wanted) - len(unwanted)
                (unwanted if pattern.startswith("!") else wanted).extend(_compile(pattern.removeprefix("!"), room))
            except ValueError as error:
                faults.append(f"the pattern {pattern[:80]!r} matches nothing: {error}")
        return cls(patterns, tuple(faults), tuple(wanted), tuple(unwanted))

    def match(self, path: str) -> bool:
        return any(p.match(path) for p in self._wanted) and not any(p.match(path) for p in self._unwanted)


def rule_patterns(items: Iterable[str]) -> Iterator[str]:
    """Each pattern of a list or of a comma-separated text, relative to the rule's project."""
    for item in items:
        depth, pieces = 0, [""]
        for letter in item:
            depth += (letter == "{") - (letter == "}")
            if letter in ",\n" and depth <= 0:
                pieces.append("")
            else:
                pieces[-1] += letter
        for piece in filter(None, map(str.strip, pieces)):
            piece = re.sub(r"\\(?![][(){} ])", "/", piece)  # a Windows separator, not an escape
            piece = re.sub(r"^(!?)\.?/", r"\1", piece)
            yield piece.rstrip("/")
            if piece.endswith("/") or not re.search(r"[*?.][^/]*$", piece.lstrip(".")):
                yield piece.rstrip("/") + "/**"  # a folder stands for all that is in it


def _compile(pattern: str, room: int) -> list[re.Pattern[str]]:
    if len(pattern) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH} characters")
    if re.search(r"(?<!\\)\[[^]]*$", pattern):
        raise ValueError("a [ is never closed")
    if re.search(r"[“”‘’]", pattern):
        raise ValueError("it has typographic quotes; use straight ones")
    too_many = ValueError(f"with braces expanded, there are more than {MAX_PATTERNS} patterns")
    if room <= 0:
        raise too_many
    try:
        return [re.compile(expression) for expression in glob.translate(pattern, flags=_FLAGS, limit=room)[0]]
    except (re.error, RecursionError):
        raise ValueError("it is not a valid glob") from None
    except PatternLimitException:
        raise too_many from None
