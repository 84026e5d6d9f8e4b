"""What has to be said so that the model's picture equals the current values."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple
from zlib import crc32

from ..plain import common_length
from ..wording import Wording
from .facts import Fact

#: Characters up to which a section is restated whole, which is the easier form for a model.
SMALL = 400
_LONG_LINE = 600
_LONGEST_CONTEXT = 80
_QUOTED_ENDS = 4
_MOST_COMPARISONS = 4_000_000


class Hunk(NamedTuple):
    start: int  #: In characters of the old text.
    removed: str
    added: str
    context: str  #: The line before, where nothing else shows the place.


class Change(NamedTuple):
    """One fact's part of a note. The text of an `edited` fact is in its hunks; that of a `withdrawn` one is a quote."""

    kind: Literal["added", "replaced", "edited", "withdrawn", "latest"]
    fact: Fact
    hunks: tuple[Hunk, ...] = ()

    def shown(self, wording: Wording) -> str:
        template, text = getattr(wording, self.kind), self.fact.text
        if self.kind == "edited":
            text = "\n".join(line for hunk in self.hunks for line in _hunk_lines(hunk))
        elif self.kind == "withdrawn" and text:
            template, text = wording.edited, "\n".join(_prefixed("-", text))
        return wording.envelope(template, self.fact.name, text, trusted=self.fact.trusted)

    @property
    def length(self) -> int:
        return len(self.fact.text) + sum(len(hunk.removed) + len(hunk.added) for hunk in self.hunks)


def changes(told: Mapping[str, Fact], facts: Sequence[Fact]) -> tuple[Change, ...]:
    """A told fact with no text is one of which we do not know what the model has seen."""
    present = {fact.name for fact in facts}
    withdrawn = [_withdrawal(fact) for name, fact in told.items() if name not in present]
    changed = [fact for fact in facts if fact.name not in told or told[fact.name].text != fact.text]
    return (*withdrawn, *(_change(told.get(fact.name), fact) for fact in changed))


def applied(told: Mapping[str, Fact], note: Iterable[Change]) -> dict[str, Fact]:
    """What the model knows after a note."""
    known = dict(told)
    for kind, fact, hunks in note:
        if kind == "withdrawn":
            known.pop(fact.name, None)
        elif kind == "edited" and fact.name in known and known[fact.name].text:
            text = known[fact.name].text + "\n"
            for hunk in reversed(hunks):
                text = text[: hunk.start] + hunk.added + text[hunk.start + len(hunk.removed) :]
            known[fact.name] = fact._replace(text=text[:-1])
        else:
            known[fact.name] = fact
    return known


def _change(old: Fact | None, new: Fact) -> Change:
    if old is None:
        return Change("added", new._replace(labelled=True))
    whole = Change("replaced", new._replace(labelled=True))
    if not old.text or (old.labelled and len(new.text) <= SMALL):
        return whole
    # Text that the model cannot tell by its name is identified by quoting the lines that go.
    edit = Change("edited", new._replace(text="", labelled=old.labelled), _hunks(old.text, new.text))
    return whole if old.labelled and edit.length * 2 > len(new.text) else edit


def _withdrawal(fact: Fact) -> Change:
    units = [] if fact.labelled else _units(fact.text)
    if len(units) > 2 * _QUOTED_ENDS + 1:
        units[_QUOTED_ENDS:-_QUOTED_ENDS] = ["[...]\n"]
    return Change("withdrawn", fact._replace(text="".join(units).removesuffix("\n")))


def _hunks(old_text: str, new_text: str) -> tuple[Hunk, ...]:
    old, new = _units(old_text), _units(new_text)
    start = common_length(old, new)
    end = common_length(old[start:][::-1], new[start:][::-1])
    was, now = old[start : len(old) - end], new[start : len(new) - end]
    spans = [(0, len(was), 0, len(now))]
    if 0 < len(was) * len(now) <= _MOST_COMPARISONS:
        spans = [opcode[1:] for opcode in SequenceMatcher(None, was, now).get_opcodes() if opcode[0] != "equal"]
    hunks = []
    for first, last, new_first, new_last in spans:
        is_inside = first == last and 0 < start + first < len(old)
        context = old[start + first - 1].rstrip("\n")[:_LONGEST_CONTEXT] if is_inside else ""
        offset = sum(map(len, old[: start + first]))
        hunks.append(Hunk(offset, "".join(was[first:last]), "".join(now[new_first:new_last]), context))
    return tuple(hunks)


def _units(text: str) -> list[str]:
    """Lines with their ends. A very long line is cut further, at places that an edit elsewhere does not move."""
    units: list[str] = []
    for line in text.split("\n"):
        units += [line + "\n"] if len(line) <= _LONG_LINE else _phrases(line + "\n")
    return units


def _phrases(line: str) -> Iterator[str]:
    start = 0
    for word in re.finditer(r"[^\s。]*[\s。]+", line):
        ends_sentence = word[0].rstrip().endswith((".", "!", "?", "。"))
        if ends_sentence or word.end() == len(line) or crc32(word[0].encode("utf-8", "replace")) % 16 == 0:
            yield line[start : word.end()]
            start = word.end()


def _hunk_lines(hunk: Hunk) -> list[str]:
    context = [f"  {hunk.context}"] if hunk.context.strip() else []
    return context + _prefixed("-", hunk.removed) + _prefixed("+", hunk.added)


def _prefixed(sign: str, text: str) -> list[str]:
    return [f"{sign} {line}" for line in text.removesuffix("\n").split("\n")] if text else []
