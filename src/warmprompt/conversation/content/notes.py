"""Notes: the changes that turn what the model has been told into the current text, whole or as changed lines."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import accumulate
from typing import Literal, NamedTuple
from zlib import crc32

from ...assembly.fences import fences_around
from ...assembly.passages import Passage
from ...habits.lines import differences
from ...plain import common_length
from ...wording import Wording

#: Characters up to which a section is restated whole, which is the easier form for a model.
_SMALL = 400
_LONG_LINE = 600
_MOST_CONTEXT = 8  # lines
_QUOTED_ENDS = 4
_MOST_COMPARISONS = 4_000_000


class Hunk(NamedTuple):
    """One run of changed lines."""

    start: int  #: In characters of the old text.
    removed: str
    added: str
    before: str = ""  #: Unchanged lines, as many as it takes to show the place. With none, an addition is at the end.
    after: str = ""


class Change(NamedTuple):
    """One passage's part of a note. An `edited` one has its text in its hunks; a `withdrawn` one has a quote."""

    kind: Literal["added", "replaced", "edited", "withdrawn", "latest"]
    passage: Passage
    hunks: tuple[Hunk, ...] = ()

    def shown(self, wording: Wording) -> str:
        """Return the change as the model reads it, in its tag."""
        template, text = getattr(wording, self.kind), self.passage.text
        if self.kind == "edited":
            text = "\n".join(line for hunk in self.hunks for line in _hunk_lines(hunk, wording.cut))
        elif self.kind == "withdrawn" and text:
            template, text = wording.edited, "\n".join(_prefixed("-", text))
        return wording.envelope(template, self.passage.name, text, trusted=self.passage.trusted)

    @property
    def length(self) -> int:
        """In characters, without the tag."""
        return len(self.passage.text) + sum(len(line) for hunk in self.hunks for line in _hunk_lines(hunk))


def joined(note: Iterable[Change], wording: Wording) -> str:
    """Return the text of a note."""
    return "\n".join(change.shown(wording) for change in note)


def changes(visible: Mapping[str, Passage], passages: Sequence[Passage]) -> tuple[Change, ...]:
    """Return the note that turns what is visible into these passages.

    A visible passage with no text is one of which we do not know what the model has seen.
    """
    present = {passage.name for passage in passages}
    withdrawn = [_withdrawal(passage) for name, passage in visible.items() if name not in present]
    changed = [
        passage for passage in passages if passage.name not in visible or visible[passage.name].text != passage.text
    ]
    return (*withdrawn, *(_change(visible.get(passage.name), passage) for passage in changed))


def applied(visible: Mapping[str, Passage], note: Iterable[Change]) -> dict[str, Passage]:
    """What the model knows after a note."""
    known = dict(visible)
    for kind, passage, hunks in note:
        if kind == "withdrawn":
            known.pop(passage.name, None)
        elif kind == "edited" and passage.name in known and known[passage.name].text:
            text = known[passage.name].text + "\n"
            for hunk in reversed(hunks):
                text = text[: hunk.start] + hunk.added + text[hunk.start + len(hunk.removed) :]
            known[passage.name] = passage._replace(text=text[:-1])
        else:
            known[passage.name] = passage
    return known


def _change(old: Passage | None, new: Passage) -> Change:
    """Restate a labelled passage whole, unless its changed lines are unambiguous and at most half as long."""
    if old is None:
        return Change("added", new._replace(labelled=True))
    whole = Change("replaced", new._replace(labelled=True))
    if not old.text or (old.labelled and len(new.text) <= _SMALL):
        return whole
    # Text that the model cannot tell by its name is identified by quoting the lines that go.
    hunks, is_unambiguous = _hunks(old.text, new.text)
    edit = Change("edited", new._replace(text="", labelled=old.labelled), hunks)
    return whole if old.labelled and (not is_unambiguous or edit.length * 2 > len(new.text)) else edit


def _withdrawal(passage: Passage) -> Change:
    return Change("withdrawn", passage._replace(text="" if passage.labelled else _ends_of(passage.text)))


def _ends_of(text: str) -> str:
    """The first and last few lines, which are enough to identify a text."""
    kept = units(text.removesuffix("\n"))
    if len(kept) > 2 * _QUOTED_ENDS + 1:
        kept[_QUOTED_ENDS:-_QUOTED_ENDS] = ["[...]\n"]
    return "".join(kept).removesuffix("\n")


def _hunks(old_text: str, new_text: str) -> tuple[tuple[Hunk, ...], bool]:
    """The differences, and whether each can stand in one place only."""
    old, new = units(old_text), units(new_text)
    start = common_length(old, new)
    end = common_length(old[start:][::-1], new[start:][::-1])
    was, now = old[start : len(old) - end], new[start : len(new) - end]
    spans = _differing_spans(was, now)
    hunks, is_unambiguous = [], True
    offsets, whole = [0, *accumulate(map(len, old))], old_text + "\n"
    for first, last, new_first, new_last in spans:
        place = _unique_stretch(whole, offsets, start + first, start + last)
        is_unambiguous &= place is not None
        begin, stop = offsets[start + first], offsets[start + last]
        low, high = place or (offsets[max(0, start + first - 1)], stop)
        added = "".join(now[new_first:new_last])
        before, after = whole[low:begin], whole[stop:high]
        for fence in reversed(fences_around(old_text, begin)):
            before, after = f"{fence.opening}\n[...]\n{before}", f"{after}[...]\n{fence.closing}\n"
        hunks.append(Hunk(begin, whole[begin:stop], added, before, after))
    return tuple(hunks), is_unambiguous


def _differing_spans(old: list[str], new: list[str]) -> list[tuple[int, int, int, int]]:
    """(start, stop) in the old lines and in the new ones, for each run that differs."""
    if len(old) * len(new) <= _MOST_COMPARISONS:
        return [opcode[1:] for opcode in SequenceMatcher(None, old, new).get_opcodes() if opcode[0] != "equal"]
    numbers = {line: number for number, line in enumerate([*old, *new])}
    found = differences(array("I", map(numbers.__getitem__, old)), array("I", map(numbers.__getitem__, new)))
    return [(each.old.start, each.old.stop, each.new.start, each.new.stop) for each in found]


def _unique_stretch(text: str, offsets: Sequence[int], first: int, last: int) -> tuple[int, int] | None:
    """The offsets of the shortest stretch around these lines that the text holds only once, if there is one."""
    lines = len(offsets) - 1
    if first == lines:
        return len(text), len(text)
    for extra in range(_MOST_CONTEXT + 1):
        low, high = offsets[max(0, first - extra)], offsets[min(lines, last + max(0, extra - first))]
        stretch = text[low:high]
        if stretch.strip() and text.find(stretch) == text.rfind(stretch):
            return low, high
    return None


def units(text: str) -> list[str]:
    """Lines with their ends. A very long line is cut further, at places that an edit elsewhere does not move."""
    found: list[str] = []
    for line in text.split("\n"):
        found += [line + "\n"] if len(line) <= _LONG_LINE else _phrases(line + "\n")
    return found


def _phrases(line: str) -> Iterator[str]:
    """Cut after each sentence, and after about one word in 16, chosen by the word alone."""
    start = 0
    for word in re.finditer(r"[^\s。]*[\s。]+", line):
        ends_sentence = word[0].rstrip().endswith((".", "!", "?", "。"))
        if ends_sentence or word.end() == len(line) or crc32(word[0].encode("utf-8", "replace")) % 16 == 0:
            yield line[start : word.end()]
            start = word.end()


def _hunk_lines(hunk: Hunk, cut: str | None = None) -> list[str]:
    """A hunk as a diff. Of what the budget cut, only the ends are quoted, or the cut would save nothing."""
    is_cut = cut and hunk.removed and hunk.added.endswith(cut + "\n")
    removed = _ends_of(hunk.removed) + "\n" if is_cut else hunk.removed
    return [
        *_prefixed(" ", hunk.before),
        *_prefixed("-", removed),
        *_prefixed("+", hunk.added),
        *_prefixed(" ", hunk.after),
    ]


def _prefixed(sign: str, text: str) -> list[str]:
    return [f"{sign} {line}" for line in text.removesuffix("\n").split("\n")] if text else []
