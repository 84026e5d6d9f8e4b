"""The fences that an application puts around text in its prompt, mostly around text that it does not trust.

Taking a line for a fence by mistake only makes a piece larger, so the rules are generous. A fence reaches to the last
line that could close it, so that fenced text cannot end its own fence. Only quotes, which often stand side by side,
end at the next.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

TAG_NAME = r"[^\W\d][\w:.-]*"
TAG_END = r"(?:[ \t][^<>\n]*)?>"
_CLOSING_TAG = re.compile(rf"</({TAG_NAME})>")
_QUOTE = re.compile(r"```+|~~~+|\"\"\"|'''")
#: A short line that starts and ends with a symbol, or that names a beginning or an end. It is no heading and no item.
_DELIMITER = re.compile(
    r"\n[ \t]*((?:BEGIN|START|END)\b.*|(?![#*+-] )[^\w\s].{0,78}[^\w\s.,;:!?])(?=[ \t\r]*(?:\n|\Z))"
)
_BEGIN, _END = (re.compile(rf"\W*(?:{words})\b", re.IGNORECASE) for words in ("begin|start", "end"))
_RULE = re.compile(r"([-=*#_+])\1{2,}")
_MIRRORED = str.maketrans("<[{(«【", ">]})»】")
_MOST_TAG_NAMES = 256


class Fence(NamedTuple):
    """Text that is set apart, from the line that opens it to the line that closes it."""

    name: str  #: The tag's, or nothing.
    start: int  #: Of its first line.
    end: int  #: Of its last line.
    opening: str
    closing: str


@lru_cache(maxsize=32)
def fences(text: str) -> tuple[Fence, ...]:
    """Find all fences, nested ones too, in order of their starts. None starts inside a quote."""
    quotes, found = list(_quotes(text)), []
    waiting = quotes[::-1]
    for fence in sorted([*_tags(text), *_delimited(text)], key=lambda each: each.start):
        while waiting and waiting[-1].end < fence.start:
            waiting.pop()
        if not waiting or fence.start < waiting[-1].start:
            found.append(fence)
    return tuple(sorted([*quotes, *found], key=lambda each: each.start))


def fences_around(text: str, offset: int) -> list[Fence]:
    """Return the fences that hold the line at an offset, the outermost first. Of equal ones, the nearest counts."""
    around = {fence.closing: fence for fence in fences(text) if fence.start < offset <= fence.end}
    return list(around.values())


def _quotes(text: str) -> Iterator[Fence]:
    """Code fences and triple quotes, at the start or the end of a line. One that is never closed reaches to the end."""
    if not any(mark in text for mark in ("```", "~~~", '"""', "'''")):
        return
    done = 0
    while quote := _QUOTE.search(text, done):
        start, end = _line_start(text, quote.start()), _line_end(text, quote.start())
        done = quote.end()
        if text[start : quote.start()].strip() and text[done:end].strip():
            continue
        close = text.find(quote[0], done)
        close = len(text) if close < 0 else close
        done = close + len(quote[0])
        yield Fence("", start, _line_end(text, close), text[start:end].rstrip(), quote[0])


def _tags(text: str) -> Iterator[Fence]:
    last_closes = {found[1]: found.start() for found in _CLOSING_TAG.finditer(text)}
    for name, close in list(last_closes.items())[-_MOST_TAG_NAMES:]:
        openings = list(re.compile(f"<{re.escape(name)}{TAG_END}").finditer(text, 0, close))
        # A tag in the middle of a line is mostly prose about the fence, unless there is no other.
        at_an_edge = [each for each in openings if _is_at_an_edge(text, each)]
        for opening in at_an_edge or [each for each in openings[-1:] if _line_end(text, each.end()) < close]:
            yield Fence(name, _line_start(text, opening.start()), _line_end(text, close), opening[0], f"</{name}>")


def _delimited(text: str) -> Iterator[Fence]:
    """Fences between lines such as `[CONTEXT]` and `[/CONTEXT]`, `<<<` and `>>>`, BEGIN and END, or two rules."""
    lines = [(found.start(), found[1].strip()) for found in _DELIMITER.finditer(f"\n{text}")]
    lines = [(start, line) for start, line in lines if not _is_markup(text, start, line)]
    last = {line: start for start, line in lines}
    last_end = next((line for _, line in reversed(lines) if _END.match(line)), "")
    closed = set[int]()
    for start, line in lines:
        closers = [line.replace("[", "[/", 1), line.replace("<<", "<</", 1), line.translate(_MIRRORED)[::-1]]
        closers = [last_end] if _BEGIN.match(line) else closers
        closing = next((each for each in closers if last.get(each, -1) > start), None)
        if closing and (closing != line or _RULE.fullmatch(line)):
            closed.add(last[closing])
            yield Fence("", start, _line_end(text, last[closing]), line, closing)
        elif start not in closed and text.startswith("#", _line_end(text, start) + 1):
            yield Fence("", start, len(text), line, "")  # of a kind that we do not know, with a heading inside


def _is_markup(text: str, start: int, line: str) -> bool:
    """Whether a line is a tag, a quote, a row of a table, or Markdown's rule between two paragraphs."""
    if re.match(rf"</?{TAG_NAME}{TAG_END}|\|", line) or _QUOTE.search(line):
        return True
    stands_apart = text.endswith(("\n\n", "\n\r\n"), 0, start) and text.startswith(("\n\n", "\r\n\r\n"), start + 3)
    return line in ("---", "***", "___") and stands_apart


def _is_at_an_edge(text: str, found: re.Match[str]) -> bool:
    before = text[_line_start(text, found.start()) : found.start()]
    return not before.strip() or not text[found.end() : _line_end(text, found.end())].strip()


def _line_start(text: str, offset: int) -> int:
    return text.rfind("\n", 0, offset) + 1


def _line_end(text: str, offset: int) -> int:
    end = text.find("\n", offset)
    return len(text) if end < 0 else end
