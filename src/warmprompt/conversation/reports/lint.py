"""Declarations and text that are legal, but probably mistakes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from ...assembly.definition import PromptDefinition
from ...assembly.passages import Passage
from ...section import Problem

_FENCED = re.compile(r"^ *(```|~~~).*?(^ *\1|\Z)", re.MULTILINE | re.DOTALL)
_CLOCK = re.compile(
    r"\b(current (date and )?time|time is|time now|it is now|now|timestamp|generated|updated|当前时间)\W"
    r"[^\n`]{0,30}?(?<!\d)\d{1,2}:\d\d(?!\d)",
    re.IGNORECASE,
)
_DONE, _OPEN = (re.compile(rf"^ *([-*+] |\d+\. )?\[{mark}\] ", re.MULTILINE) for mark in ("[xX]", " "))


def misspelt_names(definition: PromptDefinition) -> Iterator[Problem]:
    """`after=` may name a section that this prompt goes without, so only a near miss is reported."""
    for section in definition.sections:
        for name in sorted(set(section.after) - definition.by_name.keys()):
            for meant in get_close_matches(name, definition.by_name.keys() - {section.name, *section.after}, 1, 0.8):
                yield Problem(
                    f"{section.name} is after {name!r}, which is no section; is it {meant!r}?", severity="warning"
                )


def volatile_text(passages: Sequence[Passage]) -> Iterator[Problem]:
    """Text in a shared zone that will not stay the same. A date alone, or a checklist to follow, is not such text."""
    for passage in passages:
        prose = _FENCED.sub("", passage.text) if passage.zone < 3 else ""
        clock = _CLOCK.search(prose)
        found = [f"a clock time ({clock[0]!r})"] if clock else []
        found += ["a list of done and open items"] if _DONE.search(prose) and _OPEN.search(prose) else []
        for what in found:
            message = f"{passage.name} is in shared zone {passage.zone} but holds {what}; move that to a turn section."
            yield Problem(message, severity="warning")
