"""Parses Markdown to remove block comments, and to find the `@` signs that stand in prose and not in code."""

from __future__ import annotations

import re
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
    """Split a document into lines, without its block comments, and find each line's mentions."""
    lines = _without_comments(body, first_line)
    text = "\n".join(line.text for line in lines).replace("\ue000", " ")
    if not _MENTION.search(text):
        return lines
    in_prose = _mentions_in_prose(text)
    numbers = count()
    scanned = []
    for line, row in zip(lines, text.split("\n"), strict=True):
        mentions = tuple(word for word in _MENTION.findall(row) if next(numbers) in in_prose)
        scanned.append(Line(line.number, line.text, mentions))
    return scanned


def _mentions_in_prose(text: str) -> set[int]:
    """Number the text's mentions from 0, and return the numbers of those in prose.

    Inline tokens carry no positions, so each @ is tagged with its number before the text is parsed.
    """
    numbers = count()
    tagged = _MENTION.sub(lambda _: f"@\ue000{next(numbers)}\ue001", text)
    found: set[int] = set()
    for token in _parser().parse(tagged):
        for child in token.children or ():
            if child.type == "text":
                found.update(int(number) for number in _TAG.findall(child.content))
    return found


def _without_comments(body: str, first_line: int) -> list[Line]:
    rows: list[str | None] = list(body.split("\n"))
    for start, end in _comment_blocks(body):
        block = "\n".join(row or "" for row in rows[start:end])
        before, opening, rest = block.partition("<!--")
        comments = opening + rest
        position = 0
        while comment := _LEADING_COMMENT.match(comments, position):
            position = comment.end()
        if position == 0:  # a comment that never closes would swallow the rest of the file, so it stays
            continue
        for at in range(start, end):
            rows[at] = None
        if after := comments[position:]:
            rows[end - 1] = before + after
    return [Line(number, row) for number, row in enumerate(rows, first_line) if row is not None]


def _comment_blocks(body: str) -> list[list[int]]:
    """List the first row and the row after the last of each block that opens with a comment."""
    if "<!--" not in body:
        return []
    return [token.map for token in _parser().parse(body) if token.type == "html_block" and token.map]


def _comment_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse only comments as HTML blocks: between tags such as <example>, code is still code and prose is prose."""
    opens = state.src.startswith("<!--", state.bMarks[start] + state.tShift[start])
    return opens and html_block(state, start, end, silent)


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).enable("table")
    parser.disable(["link", "image", "reference", "emphasis", "entity"])  # their text is prose as it stands
    parser.block.ruler.at("html_block", _comment_block, {"alt": ["paragraph", "reference", "blockquote"]})
    parser.parse("x")  # compiles the rule chains now, which threads must not race to do
    return parser
