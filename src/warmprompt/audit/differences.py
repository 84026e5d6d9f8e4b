"""Where two requests first differ, and what kind of difference it is."""

from __future__ import annotations

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from ..assembly.split import pieces
from ..cache.blocks import Block
from ..cache.causes import Cause
from .calls import Call

Pattern = Literal["timestamp", "id", "tool_order", "key_order", "whitespace", "reminder", "dropped", "shortened"]

_CONTEXT, _LONGEST_EXCERPT = 40, 240
_STAMP = re.compile(
    r"\d{4}[-/]\d\d?[-/]\d\d?(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?"
    r"|\b\d\d?/\d\d?/\d{4}|\b1\d{9}(?:\d{3}|\.\d+)?\b|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
    r"|\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* \d\d?\b|\d{4}年\d\d?月\d\d?日"
)
_ID = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{8,}", re.ASCII)
_REMINDER = re.compile(r"reminder|<([\w-]+)[^<>]*>.*</\1>", re.DOTALL | re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Difference:
    cause: Cause
    place: str  #: A tool, a section or heading, or a kind of message. Findings are grouped by it.
    message: int | None  #: The message's index in the request.
    offset: int  #: In characters, from the start of the block.
    lead: str  #: Unchanged text before `before` and `after`.
    before: str
    after: str
    trail: str
    pattern: Pattern | None
    kept: float  #: The share of the block that is unchanged.


def shared_ends(first: str, second: str) -> tuple[int, int]:
    """How many characters two texts share at their start, and after that at their end."""
    size = min(len(first), len(second))
    start = bisect_left(range(1, size + 1), True, key=lambda n: not first.startswith(second[:n]))
    return start, bisect_left(range(1, size - start + 1), True, key=lambda n: not first.endswith(second[-n:]))


def resemble(first: str, second: str) -> bool:
    return _unchanged(first, second) * 2 >= max(len(first), len(second))


def _unchanged(first: str, second: str) -> int:
    start, end = shared_ends(first, second)
    lines = set(first[start : len(first) - end].splitlines())
    return start + end + sum(len(line) for line in second[start : len(second) - end].splitlines() if line in lines)


def difference(earlier: Call, call: Call, at: int) -> Difference:
    """`at` is the first position whose blocks differ."""
    old, new = _block(earlier, at), _block(call, at)
    # A block that came or went has shifted the others.
    went = old.digest not in call.chain.digests[at : at + 1] and new.digest in earlier.chain.digests[at + 1 :]
    came = old.digest in call.chain.digests[at + 1 :]
    if (went and not came) or _leaves_off(old, new):
        new = Block(old.role, old.kind, "")
    elif (came and not went) or _leaves_off(new, old):
        old = Block(new.role, new.kind, "")
    first, second = (old.text, new.text) if old.text != new.text else (old.ref, new.ref)
    start, end = shared_ends(first, second)
    kept = _unchanged(old.text, new.text) / len(new.text) if new.text else 1.0
    offset, (start, end) = start, _whole_words(first, start, end)
    before, after = first[start : len(first) - end], second[start : len(second) - end]
    lead, trail = first[max(0, start - _CONTEXT) : start], first[len(first) - end :][:_CONTEXT]
    pattern = _pattern(first, second, lead + before + trail, lead + after + trail)
    lead, trail = "…" * (start > _CONTEXT) + lead, trail + "…" * (end > _CONTEXT)
    cause: Cause
    message = None
    if old.role == "settings":
        cause, pattern, offset = "model_changed" if old.kind == "model" else "settings_changed", None, 0
        place, lead, before, after, trail = _options(old, new), "", old.text, new.text, ""
    elif old.role == "tools":
        cause, place = "tools_changed", f"tool {old.ref or new.ref}"
        if sorted(earlier.chain.digests[2 : earlier.system_start]) == sorted(call.chain.digests[2 : call.system_start]):
            place, pattern, offset = "tool list", "tool_order", 0
            lead, before, after, trail = "", _tool_names(earlier), _tool_names(call), ""
    elif at < max(earlier.history_start, call.history_start):
        cause, place = "system_changed", _section(old.text, new.text, offset, earlier.sections, call.sections)
    else:
        cause, place = "messages_changed", _MESSAGES.get(old.kind, f"{old.role} message")
        message = earlier.numbered_from + _message_at(earlier.messages, at - earlier.history_start)
        pattern = pattern or _history_pattern(earlier, at, old, new, before, after)
    return Difference(cause, place, message, offset, lead, _cut(before), _cut(after), trail, pattern, kept)


_MESSAGES = {"result": "tool result", "call": "tool call", "thinking": "thinking block", "media": "attachment"}


def _block(call: Call, at: int) -> Block:
    return call.chain.blocks[at] if at < len(call.chain.blocks) else Block("assistant", "other", "")


def _leaves_off(block: Block, other: Block) -> bool:
    """Whether `other` already belongs to the next part of its request, so that `block` has no counterpart."""
    return block.role != other.role and (other.role in ("settings", "assistant")) and block.role != "settings"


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


def _history_pattern(earlier: Call, at: int, old: Block, new: Block, before: str, after: str) -> Pattern | None:
    is_newest = old.role != "assistant" and at > (earlier.reply_start or 0)
    lost_text = len(after) < len(before)
    if lost_text and is_newest and (_REMINDER.search(before[:2000]) or (old.kind == "text" and not new.text)):
        return "reminder"
    if not new.text:
        return "dropped"
    return "shortened" if old.kind == "result" and lost_text else None


def _options(old: Block, new: Block) -> str:
    before, after = _json_in(old.text), _json_in(new.text)
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return old.kind
    return ", ".join(key for key in before | after if before.get(key) != after.get(key)) or "settings"


def _tool_names(call: Call) -> str:
    return ", ".join(block.ref for block in call.chain.blocks[: call.system_start] if block.role == "tools")


def _section(old: str, new: str, offset: int, *sections: Mapping[str, str]) -> str:
    """`sections` has the opening words of each, for the old text and for the new."""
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
