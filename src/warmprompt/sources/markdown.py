"""What Markdown's structure decides: which comments go, and which `@` signs stand in prose."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block

# An @ that continues an ASCII word or a URL is an address or a version. After other scripts it may start a path.
_MENTION = re.compile(r"(?<![A-Za-z0-9À-ɏ@/\\])(?<![A-Za-z0-9][_+-])(?<!\]\()@(?=((?:\\ |/@|[^\s@`<>\"|*\0]){1,260}))")
_TAG = re.compile("\ue000([0-9]{1,9})\ue001")
_LEADING_COMMENT = re.compile(r"[ \t]*<!--(?:-?>|.*?-->)[ \t]*", re.DOTALL)


@dataclass(frozen=True)
class Line:
    """A line that is kept, its number in the file, and the word after each `@` in its prose."""

    number: int
    text: str
    mentions: tuple[str, ...] = ()


def scan(body: str, first_line: int = 1) -> list[Line]:
    """The lines of a document, without its block comments."""
    lines = list(_uncommented(body, first_line))
    text = "\n".join(line.text for line in lines).replace("\ue000", " ")
    if not _MENTION.search(text):
        return lines
    # Inline tokens carry no positions, so each @ gets a number, and the parser shows which numbers land in prose.
    numbers = count()
    tagged = _MENTION.sub(lambda _: f"@\ue000{next(numbers)}\ue001", text)
    prose = (child for token in _parser().parse(tagged) for child in token.children or () if child.type == "text")
    in_prose = {int(number) for child in prose for number in _TAG.findall(child.content)}
    numbers = count()
    return [
        Line(line.number, line.text, tuple(word for word in _MENTION.findall(row) if next(numbers) in in_prose))
        for line, row in zip(lines, text.split("\n"), strict=True)
    ]


def _uncommented(body: str, first_line: int) -> Iterator[Line]:
    rows: list[str | None] = list(body.split("\n"))
    for token in _parser().parse(body) if "<!--" in body else ():
        if token.type == "html_block" and token.map:
            start, end = token.map
            before, opening, rest = "\n".join(row or "" for row in rows[start:end]).partition("<!--")
            rest, position = opening + rest, 0
            while comment := _LEADING_COMMENT.match(rest, position):
                position = comment.end()
            if position:  # a comment that never closes would swallow the rest of the file, so it stays
                rows[start:end] = [None] * (end - start)
                rows[end - 1] = before + rest[position:] if rest[position:] else None
    return (Line(number, row) for number, row in enumerate(rows, first_line) if row is not None)


def _comment_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Only comments are HTML blocks: between tags such as <example>, code is still code and prose is prose."""
    opens = state.src.startswith("<!--", state.bMarks[start] + state.tShift[start])
    return opens and html_block(state, start, end, silent)


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).enable("table")
    parser.disable(["link", "image", "reference", "emphasis", "entity"])  # their text is prose as it stands
    parser.block.ruler.at("html_block", _comment_block, {"alt": ["paragraph", "reference", "blockquote"]})
    parser.parse("x")  # compiles the rule chains now, which threads must not race to do
    return parser
