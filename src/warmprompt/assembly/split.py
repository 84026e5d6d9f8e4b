"""Cut a plain system prompt into named pieces, so that a later difference is a small note."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ..section import CALLERS_SYSTEM
from .passages import Passage

BOUNDARY = "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__"
_LONGEST_TITLE = 60
#: It runs on every request, where a Markdown parser would cost more than all the rest.
_LANDMARK = re.compile(
    r"\n(?:(?P<fence> {0,3}(?:```|~~~))"
    r"|#{1,6}[ \t]+(?P<heading>\S[^\n]*)"
    r"|<(?P<opens>[A-Za-z][\w-]*)(?:[ \t][^<>\n]*)?>"
    r"|</(?P<closes>[A-Za-z][\w-]*)>[ \t\r]*(?=\n))"
)


def split_system(blocks: Sequence[tuple[str, str | None]], boundary: str) -> tuple[list[Passage], dict[int, str]]:
    """The pieces of a system prompt given as (text, marker's lifetime), and the zones whose end the caller marked.

    Text before the boundary is zone 1. Text up to the caller's last marker is zone 2, or, up to the first of
    several, zone 1. The rest is zone 3.
    """
    marked = [index for index, (_, ttl) in enumerate(blocks) if ttl]
    divided = next((index for index, (text, _) in enumerate(blocks) if boundary in text), None)
    passages: list[Passage] = []
    marks: dict[int, str] = {}
    seen = Counter[str]()
    for index, (text, ttl) in enumerate(blocks):
        zone = 2 if marked and index <= marked[-1] else 3
        if (len(marked) > 1 and index <= marked[0]) if divided is None else index < divided:
            zone = 1
        static, _, dynamic = text.partition(boundary) if index == divided else ("", "", text)
        for place, stretch in ((1, static), (zone, dynamic.replace(boundary, ""))):
            for title, labelled, gap, piece in pieces(stretch):
                seen[title] += 1
                title = f"{title or 'part'} {seen[title]}" if seen[title] > 1 else title
                name = f"{CALLERS_SYSTEM}:{title}" if title else CALLERS_SYSTEM
                passages.append(Passage(name, piece, place, labelled=labelled, gap=gap))
        if ttl and passages:
            marks.setdefault(passages[-1].zone, ttl)
    return passages, marks


@lru_cache(maxsize=32)
def pieces(text: str) -> tuple[tuple[str, bool, str, str], ...]:
    """(title, whether the text shows that title, the white space before, text) for each heading and tag."""
    starts = [(0, "", False), *_starts(text)]
    found: list[tuple[str, bool, str, str]] = []
    gap = ""
    for (start, title, labelled), (end, _, _) in zip(starts, [*starts[1:], (len(text), "", False)], strict=True):
        raw = text[start:end]
        if body := raw.rstrip().lstrip("\r\n"):
            leading = raw[: len(raw) - len(raw.lstrip("\r\n"))]
            found.append((title, labelled, gap + leading if found else "\n\n", body))
            gap = raw[len(raw.rstrip()) :]
        else:
            gap += raw
    return tuple(found)


def _starts(text: str) -> Iterator[tuple[int, str, bool]]:
    fenced = False
    for match in _LANDMARK.finditer(f"\n{text}"):
        fenced ^= bool(match["fence"])
        if fenced or match["fence"]:
            continue
        if match["closes"]:
            yield match.end(), f"after {match['closes']}", False
        else:
            # A count or a date in a heading must not make it another section.
            yield match.start(), re.sub(r"\d+", "N", match["heading"] or match["opens"]).strip()[:_LONGEST_TITLE], True
