"""The structure of a plain system prompt: its fences, its pieces and its lines."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

BOUNDARY = "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__"
_LONGEST_TITLE = 60
_LONG_LINE = 600  # characters
_SENTENCE_END = re.compile(r"(?<=[.!?] )|(?<=。)")
_TAG = r"[A-Za-z][\w-]*"
_ATTRIBUTES = r"(?:[ \t][^<>\n]*)?>"
#: It runs on every changed prompt, where a Markdown parser would cost more than all the rest.
_LANDMARK = re.compile(
    r'\n(?: {0,3}(?P<quote>```|~~~|""")'
    r"|#{1,6}[ \t]+(?P<heading>\S[^\n]*)"
    rf"|[ \t]*<(?P<tag>{_TAG}){_ATTRIBUTES}"
    r"|(?P<begin>[-=*\[< ]*(?:BEGIN|START)\b))"
)
_TAG_THAT_ENDS_A_LINE = re.compile(rf"<(?P<tag>{_TAG}){_ATTRIBUTES}(?=[ \t\r]*\n)")
_END = re.compile(r"\n[-=*\[< ]*END\b")


class Fence(NamedTuple):
    """Text that the application has set apart: in a pair of tags, in quotes, or between BEGIN and END."""

    name: str  #: The tag's, or nothing.
    start: int  #: Of its first line.
    end: int  #: Of its last line.
    opening: str
    closing: str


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
    for start, found in _landmarks(text):
        if found["heading"] or found["tag"]:
            starts[start] = _title(found["heading"] or found["tag"]), True
    kept = list(_outside(sorted(starts), outermost))
    divided = []
    for start, end in zip(kept, [*kept[1:], len(text)], strict=True):
        if body := text[start:end].rstrip().lstrip("\r\n"):
            title, labelled = starts[start]
            divided.append(Piece(title, labelled, text.index(body[0], start), body))
    return tuple(divided)


@lru_cache(maxsize=32)
def fences(text: str) -> tuple[Fence, ...]:
    """Find all fences, nested ones too, in order of their starts.

    A tag reaches to the last closing tag of its name, so that fenced text cannot end its own fence.
    """
    openings = dict(_landmarks(text))
    for tag in _TAG_THAT_ENDS_A_LINE.finditer(text):
        openings.setdefault(text.rfind("\n", 0, tag.start()) + 1, tag)
    last_close: dict[str, int] = {"": max((end.start() + 1 for end in _END.finditer(text)), default=-1)}
    found: list[Fence] = []
    quoted_until = 0
    for start, opening in sorted(openings.items()):
        kinds = opening.groupdict()
        if start < quoted_until or kinds.get("heading"):
            continue
        name, first_line = kinds["tag"] or "", text[start : _line_end(text, start)]
        if quote := kinds.get("quote"):
            close = text.find(quote, text.index(quote, start) + len(quote))
            close = len(text) if close < 0 else close
            quoted_until = close + 1
            found.append(Fence("", start, _line_end(text, close), first_line, quote))
            continue
        if name not in last_close:
            last_close[name] = text.rfind(f"</{name}>")
        if (close := last_close[name]) > start:
            end = _line_end(text, close)
            opener, closer = (opening[0].strip(), f"</{name}>") if name else (first_line, text[close:end])
            found.append(Fence(name, start, end, opener, closer))
    return tuple(found)


def fences_around(text: str, offset: int) -> list[Fence]:
    """Return the fences that hold the line at an offset, the outermost first. Of equal tags, the nearest counts."""
    around = {fence.closing: fence for fence in fences(text) if fence.start < offset <= fence.end}
    return list(around.values())


def lines_of(text: str) -> list[str]:
    """Return the lines that are not blank. A very long one counts sentence by sentence."""
    lines = list(filter(str.strip, text.replace("\r\n", "\n").split("\n")))
    if max(map(len, lines), default=0) <= _LONG_LINE:
        return lines
    sentences = (_SENTENCE_END.split(line) if len(line) > _LONG_LINE else [line] for line in lines)
    return [sentence for line in sentences for sentence in line if sentence.strip()]


def _landmarks(text: str) -> Iterator[tuple[int, re.Match[str]]]:
    return ((found.start(), found) for found in _LANDMARK.finditer(f"\n{text}"))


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


def _line_end(text: str, offset: int) -> int:
    end = text.find("\n", offset)
    return len(text) if end < 0 else end


def _title(text: str) -> str:
    """A count or a date in a heading must not make it another piece."""
    return re.sub(r"\d+", "N", text).strip()[:_LONGEST_TITLE]
