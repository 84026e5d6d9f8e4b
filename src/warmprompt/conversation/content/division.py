"""A caller's system prompt, divided into the text that stays in the head and the text that is moved out."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...assembly.fences import fences_around
from ...assembly.passages import Passage
from ...habits.habit import Span
from ...habits.lines import Lines
from ...wording import MOVED
from .spans import locate, merged
from .system import CallersSystem, HeadBlock

_LONGEST_LABEL = 120  # characters
_COLONS = (":", "：")


@dataclass(frozen=True, eq=False)
class Division:
    """A system prompt and the lines that are moved out of it, as latest-only text. Get one from `divide`."""

    system: CallersSystem
    ranges: Sequence[range]  #: The lines that are moved, in order.

    @cached_property
    def lines(self) -> Lines:
        """The digests of the lines that stay."""
        digests = array("I", self.system.digests) if self.ranges else self.system.digests
        for lines in reversed(self.ranges):
            del digests[lines.start : lines.stop]
        return digests

    @cached_property
    def staying(self) -> list[Passage]:
        """What is left of each piece."""
        passages = []
        for name, piece, _ in self.system.pieces:
            if text := self._kept(piece.start, piece.start + len(piece.text)):
                passages.append(Passage(name, text, zone=3, labelled=piece.labelled and text[:3] == piece.text[:3]))
        return passages

    @cached_property
    def moved(self) -> list[Passage]:
        """The text of each range, with the heading and inside the fences that it had."""
        system, passages, seen = self.system, [], Counter[str]()
        staying = {passage.name for passage in self.staying}
        for lines in self.ranges:
            name, piece, own = next(named for named in system.pieces if lines.start < named.lines.stop)
            start = system.offsets[lines.start]
            text = system.text[start : system.offsets[lines.stop]].rstrip()
            around = fences_around(system.text, start)
            if lead_in := _lead_in(lines, own, system, after=around[-1].start if around else -1):
                text = f"{lead_in}\n{text}"
            for fence in reversed(around):
                text = f"{fence.opening}\n{text}\n{fence.closing}".rstrip()
            if lines.start > own.start and piece.text.startswith("#"):
                text = f"{system.lines[own.start]}\n{text}"
            if name in staying:
                seen[name] += 1
                name = f"{name}{'' if ':' in name else ':'} (changing part {seen[name]})"
            passages.append(Passage(name, text, zone=3, tagged=True, labelled=True))
        return passages

    def blocks(self, cuts: Sequence[int] = ()) -> list[HeadBlock]:
        """Return the blocks that stay, divided further after these numbers of lines."""
        if not self.ranges and not cuts:
            return list(self.system.blocks)
        offsets = [self.system.offsets[self.original_line(count)] for count in cuts]
        starts, blocks = iter(self.system.block_starts), list[HeadBlock]()
        for block in self.system.blocks:
            blocks += self._divided(block, next(starts), offsets) if block.text else [block]
        return blocks

    def original_line(self, index: int) -> int:
        """Return the index in the whole prompt of a line that stays."""
        for lines in self.ranges:
            if lines.start <= index:
                index += len(lines)
        return index

    def _divided(self, block: HeadBlock, start: int, cuts: Sequence[int]) -> Iterator[HeadBlock]:
        """What stays of a block that begins at offset `start`, split at each of the offsets `cuts`."""
        end = start + len(block.text or "")
        next_line = next((offset for offset in self.system.offsets if offset >= end), end) if cuts else end
        for cut in (cut for cut in cuts if start < cut < end):
            if text := self._kept(start, cut, keeps_gap=True, is_for_head=True):
                yield block._replace(text=text, shared=block.shared or "seen")
            start = cut
        if text := self._kept(start, end, is_for_head=True):
            yield block._replace(text=text, shared=block.shared or ("seen" if next_line in cuts else None))

    def _kept(self, start: int, end: int, *, keeps_gap: bool = False, is_for_head: bool = False) -> str:
        """The text between two offsets, without what is moved.

        `keeps_gap` keeps blank lines at the end, for a block that another continues. `is_for_head` leaves a sentence in
        the place of moved text that the next lines may refer to.
        """
        text, kept, ends_in_moved = self.system.text, [], False
        for lines in self.ranges:
            first, last = self.system.offsets[lines.start], self.system.offsets[lines.stop]
            if first < end and last > start:
                kept.append(text[start : max(start, first)])
                if is_for_head and first >= start and self._may_be_referred_to(lines):
                    kept.append(f"{MOVED}\n")
                start, ends_in_moved = min(last, end), last >= end
        whole = "".join([*kept, text[start:end]])
        if not whole.strip():
            return ""
        return whole.rstrip() if ends_in_moved and not keeps_gap else whole

    def _may_be_referred_to(self, lines: range) -> bool:
        """Whether text follows that has no heading or tag of its own, and so may be about these lines."""
        if lines.stop >= len(self.system.lines):
            return False
        return not any(each.lines.start == lines.stop and each.piece.labelled for each in self.system.pieces)


def divide(system: CallersSystem, moved: tuple[Span, ...]) -> Division:
    """Divide a prompt by these spans. A line that only introduces a span goes with it."""
    key = ("division", moved)
    if key not in system.memo:
        found = filter(None, (locate(span, system) for span in moved))
        system.memo[key] = Division(system, merged(_with_label(lines, system) for lines in found))
    division: Division = system.memo[key]
    return division


def _lead_in(lines: range, piece: range, system: CallersSystem, *, after: int) -> str:
    """The line that introduces the paragraph which these lines are part of, such as "Never do any of these:"."""
    for index in range(lines.start - 1, piece.start - 1, -1):
        start, line = system.offsets[index], system.lines[index].strip()
        if start <= after or system.text[start : system.offsets[index + 1]].count("\n") > 1:
            break
        if line.endswith(_COLONS) and len(line) <= _LONGEST_LABEL:
            return line if index == lines.start - 1 else f"{line}\n[...]"
    return ""


def _with_label(lines: range, system: CallersSystem) -> range:
    """Widen lines by the heading or "Label:" line just above them, if it introduces nothing else."""
    if lines.start < 2:  # the first line says whose prompt it is
        return lines
    label = system.lines[lines.start - 1].strip()
    piece = next(each.lines for each in system.pieces if lines.start <= each.lines.stop)
    # What is left of the piece may need the label too.
    ends_piece = lines.stop >= piece.stop
    if label.startswith("#"):
        is_its_own = ends_piece and all(each.lines != lines for each in system.pieces)
    else:
        ends_paragraph = system.text.endswith("\n\n", 0, system.offsets[lines.stop])
        is_its_own = label.endswith(_COLONS) and (ends_piece or ends_paragraph)
    return range(lines.start - 1, lines.stop) if is_its_own and len(label) <= _LONGEST_LABEL else lines
