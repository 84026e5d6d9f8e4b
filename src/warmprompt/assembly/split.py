"""The structure of a plain system prompt: its pieces and its lines."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from .fences import TAG_END, TAG_NAME, Fence, fences

BOUNDARY = "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__"
_LONGEST_TITLE = 60
_LONG_LINE = 600  # characters
_SENTENCE_END = re.compile(r"(?<=[.!?] )|(?<=。)")
#: It runs on every changed prompt, where a Markdown parser would cost more than all the rest.
_LANDMARK = re.compile(rf"\n(?:#{{1,6}}[ \t]+(?P<heading>\S[^\n]*)|[ \t]*<(?P<tag>{TAG_NAME}){TAG_END})")


class Piece(NamedTuple):
    """A stretch of a prompt that starts at a heading or a tag. No fence is ever divided between two."""

    title: str
    labelled: bool  #: The text shows that title.
    start: int
    text: str


@lru_cache(maxsize=32)
def pieces(text: str, block_starts: tuple[int, ...] = ()) -> tuple[Piece, ...]:
    """Divide a prompt at its headings and outermost tags, and where a block of it starts."""
    starts = {0: ("", False)} | dict.fromkeys(block_starts, ("", False))
    outermost = _outermost(fences(text))
    for fence in outermost:
        if fence.name:
            starts.setdefault(fence.end + 1, (f"after {fence.name}", False))
            starts[fence.start] = _title(fence.name), True
    for found in _LANDMARK.finditer(f"\n{text}"):
        starts[found.start()] = _title(found["heading"] or found["tag"]), True
    kept = list(_outside(sorted(starts), outermost))
    divided = []
    for start, end in zip(kept, [*kept[1:], len(text)], strict=True):
        if body := text[start:end].rstrip().lstrip("\r\n"):
            title, labelled = starts[start]
            divided.append(Piece(title, labelled, text.index(body[0], start), body))
    return tuple(divided)


def lines_of(text: str) -> list[str]:
    """Return the lines that are not blank. A very long one counts sentence by sentence."""
    lines = list(filter(str.strip, text.replace("\r\n", "\n").split("\n")))
    if max(map(len, lines), default=0) <= _LONG_LINE:
        return lines
    sentences = (_SENTENCE_END.split(line) if len(line) > _LONG_LINE else [line] for line in lines)
    return [sentence for line in sentences for sentence in line if sentence.strip()]


def _outermost(nested: Iterable[Fence]) -> list[Fence]:
    outer: list[Fence] = []
    for fence in nested:
        if not outer or fence.start > outer[-1].end:
            outer.append(fence)
        elif fence.end > outer[-1].end:
            outer[-1] = outer[-1]._replace(end=fence.end)
    return outer


def _outside(starts: Iterable[int], outermost: list[Fence]) -> Iterator[int]:
    """Of ascending offsets, those that no fence holds."""
    waiting = outermost[::-1]
    for start in starts:
        while waiting and waiting[-1].end < start:
            waiting.pop()
        if not waiting or start <= waiting[-1].start:
            yield start


def _title(text: str) -> str:
    """A count or a date in a heading must not make it another piece."""
    return re.sub(r"\d+", "N", text).strip()[:_LONGEST_TITLE]
