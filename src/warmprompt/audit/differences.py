"""Where two requests first differ, and what kind of difference it is."""

from __future__ import annotations

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple

from ..assembly.split import pieces
from ..cache.blocks import Block
from ..cache.causes import Cause
from .requests import AuditedRequest

Pattern = Literal["timestamp", "id", "tool_order", "key_order", "whitespace", "reminder", "dropped", "shortened"]

_CONTEXT, _LONGEST_EXCERPT = 40, 240
_STAMP = re.compile(
    r"\d{4}[-/]\d\d?[-/]\d\d?(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?"
    r"|\b\d\d?/\d\d?/\d{4}|\b1\d{9}(?:\d{3}|\.\d+)?\b|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
    r"|\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* \d\d?\b|\d{4}年\d\d?月\d\d?日"
)
_ID = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{8,}", re.ASCII)
_TAGGED = re.compile(r"<([\w-]+)[^<>]*>.*</\1>", re.DOTALL | re.IGNORECASE)
_MESSAGES = {"result": "tool result", "call": "tool call", "thinking": "thinking block", "media": "attachment"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Difference:
    """The first thing that a request does not repeat."""

    cause: Cause
    place: str  #: A tool, a section or heading, or a kind of message. Findings are grouped by it.
    message: int | None = None  #: The message's index in the request.
    offset: int = 0  #: In characters, from the start of the block.
    lead: str = ""  #: Unchanged text before `before` and `after`.
    before: str
    after: str
    trail: str = ""
    pattern: Pattern | None = None
    kept: float  #: The share of the block that is unchanged.


class _Change(NamedTuple):
    offset: int
    lead: str
    before: str
    after: str
    trail: str
    pattern: Pattern | None


def shared_ends(first: str, second: str) -> tuple[int, int]:
    """Count the characters that two texts share at their start, and after that at their end."""
    size = min(len(first), len(second))
    start = bisect_left(range(1, size + 1), True, key=lambda n: not first.startswith(second[:n]))
    return start, bisect_left(range(1, size - start + 1), True, key=lambda n: not first.endswith(second[-n:]))


def resemble(first: str, second: str) -> bool:
    """Return whether two texts have at least half in common."""
    return _unchanged(first, second) * 2 >= max(len(first), len(second))


def _unchanged(first: str, second: str) -> int:
    start, end = shared_ends(first, second)
    lines = set(first[start : len(first) - end].splitlines())
    return start + end + sum(len(line) for line in second[start : len(second) - end].splitlines() if line in lines)


def difference(earlier: AuditedRequest, request: AuditedRequest, at: int) -> Difference:
    """Describe how two requests differ. `at` is the first position whose blocks do."""
    old, new = _counterparts(earlier, request, at)
    kept = _unchanged(old.text, new.text) / len(new.text) if new.text else 1.0
    if old.role == "settings":
        cause: Cause = "model_changed" if old.kind == "model" else "settings_changed"
        return Difference(cause=cause, place=_options(old, new), before=_cut(old.text), after=_cut(new.text), kept=kept)
    if old.role == "tools" and sorted(earlier.tool_digests) == sorted(request.tool_digests):
        before, after = _cut(_tool_names(earlier)), _cut(_tool_names(request))
        return Difference(
            cause="tools_changed", place="tool list", before=before, after=after, pattern="tool_order", kept=kept
        )

    change = _change(old.text, new.text) if old.text != new.text else _change(old.ref, new.ref)
    message, pattern = None, change.pattern
    if old.role == "tools":
        cause, place = "tools_changed", f"tool {old.ref or new.ref}"
    elif at < max(earlier.history_start, request.history_start):
        cause, place = "system_changed", _section(old.text, new.text, change.offset, earlier.sections, request.sections)
    else:
        cause, place = "messages_changed", _MESSAGES.get(old.kind, f"{old.role} message")
        index = _message_at(earlier.messages, at - earlier.history_start)
        message = earlier.numbered_from + index
        if pattern is None:
            pattern = "reminder" if _was_reminder(earlier, request, at, change) else _loss_pattern(old, new, change)
    return Difference(
        cause=cause,
        place=place,
        message=message,
        offset=change.offset,
        lead=change.lead,
        before=_cut(change.before),
        after=_cut(change.after),
        trail=change.trail,
        pattern=pattern,
        kept=kept,
    )


def _counterparts(earlier: AuditedRequest, request: AuditedRequest, at: int) -> tuple[Block, Block]:
    """Return the old and the new block at a position. One that came or went is paired with an empty one."""
    old, new = _block(earlier, at), _block(request, at)
    if old.role == new.role == "settings":
        return old, new
    went = new.digest in earlier.chain.digests[at + 1 :]
    came = old.digest in request.chain.digests[at + 1 :]
    if went and came:  # a block that moved: its neighbour tells which of the two it is
        went, came = new.digest == _block(earlier, at + 1).digest, old.digest == _block(request, at + 1).digest
    if (went and not came) or _leaves_off(old, new):
        return old, Block(old.role, old.kind, "")
    if (came and not went) or _leaves_off(new, old):
        return Block(new.role, new.kind, ""), new
    return old, new


def _block(request: AuditedRequest, at: int) -> Block:
    return request.chain.blocks[at] if at < len(request.chain.blocks) else Block("assistant", "other", "")


def _leaves_off(block: Block, other: Block) -> bool:
    """Return whether `other` already belongs to the next part of its request, so that `block` has no counterpart."""
    return block.role != other.role and (other.role in ("settings", "assistant")) and block.role != "settings"


def _change(first: str, second: str) -> _Change:
    """Cut out the part of a text that changed, as whole words, with some of what surrounds it."""
    offset, end = shared_ends(first, second)
    start, end = _whole_words(first, offset, end)
    before, after = first[start : len(first) - end], second[start : len(second) - end]
    lead, trail = first[max(0, start - _CONTEXT) : start], first[len(first) - end :][:_CONTEXT]
    pattern = _pattern(first, second, lead + before + trail, lead + after + trail)
    if start > _CONTEXT:
        lead = f"…{lead}"
    if end > _CONTEXT:
        trail = f"{trail}…"
    return _Change(offset=offset, lead=lead, before=before, after=after, trail=trail, pattern=pattern)


def _whole_words(text: str, start: int, end: int) -> tuple[int, int]:
    def in_word(at: int) -> bool:
        return 0 <= at < len(text) and text[at].isascii() and (text[at].isalnum() or text[at] in "-:_")

    left = next((n for n in range(_CONTEXT) if not in_word(start - n - 1)), 0)
    right = next((n for n in range(_CONTEXT) if not in_word(len(text) - end + n)), 0)
    return start - left, end - right


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_EXCERPT else f"{text[:_LONGEST_EXCERPT]}…"


def _pattern(first: str, second: str, before: str, after: str) -> Pattern | None:
    if len(first) == len(second) and (data := _json_in(first)) is not None and data == _json_in(second):
        return "key_order"
    if before.split() == after.split():
        return "whitespace"
    # Only the first difference matters to the cache, so the comparison ends with the word that holds it.
    at = shared_ends(before[: 4 * _CONTEXT], after[: 4 * _CONTEXT])[0]
    kinds: tuple[tuple[Pattern, re.Pattern[str]], ...] = (("timestamp", _STAMP), ("id", _ID))
    for pattern, shape in kinds:
        if all(any(m.start() <= at < m.end() for m in shape.finditer(text[: at + 80])) for text in (before, after)):
            return pattern
    return None


def _json_in(text: str) -> object:
    try:
        return json.loads(text[text.index("{") :])
    except (ValueError, RecursionError):
        return None


def _was_reminder(earlier: AuditedRequest, request: AuditedRequest, at: int, change: _Change) -> bool:
    """Return whether a message stays, but without text that the application had added to it."""
    old = _block(earlier, at)
    if old.role == "assistant" or len(change.after) >= len(change.before):
        return False
    is_newest = at > (earlier.reply_start or 0)
    if old.kind == "text" and not change.after and (is_newest or _rest_of_message_stays(earlier, request, at)):
        return True
    lost_text = change.before[:2000]
    says_so = "reminder" in lost_text.lower()
    if is_newest:
        return says_so or _TAGGED.search(lost_text) is not None
    return says_so and bool(change.lead or change.trail) and len(change.after) <= 2 * _CONTEXT


def _rest_of_message_stays(earlier: AuditedRequest, request: AuditedRequest, at: int) -> bool:
    message = earlier.messages[_message_at(earlier.messages, at - earlier.history_start)]
    others = {block.digest for block in message} - {earlier.chain.digests[at]}
    return bool(others) and others <= set(request.chain.digests)


def _loss_pattern(old: Block, new: Block, change: _Change) -> Pattern | None:
    if not new.text:
        return "dropped"
    return "shortened" if old.kind == "result" and len(change.after) < len(change.before) else None


def _options(old: Block, new: Block) -> str:
    before, after = _json_in(old.text), _json_in(new.text)
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return old.kind
    return ", ".join(key for key in before | after if before.get(key) != after.get(key)) or "settings"


def _tool_names(request: AuditedRequest) -> str:
    return ", ".join(request.chain.blocks[at].ref for at in request.tools)


def _section(old: str, new: str, offset: int, *sections: Mapping[str, str]) -> str:
    """Name the place in a system prompt. `sections` has their opening words, for the old text and for the new."""
    text = old if offset == len(new) else new
    if offset == min(len(old), len(new)):  # text came or went at the end, perhaps a whole section
        offset = len(text) - len(text[offset:].lstrip())
    starts = {
        within.find(opening): name
        for within, openings in zip((old, new), sections, strict=True)
        for name, opening in openings.items()
        if opening
    }
    if begun := [start for start in starts if 0 <= start <= offset]:
        return f"section {starts[max(begun)]}"
    title, position = "", 0
    for name, _, _, piece in pieces(text):
        if (position := text.find(piece, position)) > offset:
            break
        title, position = name, position + len(piece)
    return f'system prompt, "{title}"' if title else "system prompt"


def _message_at(messages: Sequence[Sequence[Block]], position: int) -> int:
    return bisect_right(list(accumulate(map(len, messages))), position)
