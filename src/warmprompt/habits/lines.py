"""A system prompt as the digests of its lines, and where two such differ."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias
from zlib import crc32

from ..plain import common_length

Lines: TypeAlias = "array[int]"
#: Fewer equal lines between two changes are taken for an accident.
_STEADY_RUN = 3


def text_digest(text: str) -> int:
    """Return a fast digest of 32 bits. A collision costs only money."""
    return crc32(text.encode("utf-8", "surrogatepass"))


def digests_of(lines: Iterable[str]) -> Lines:
    return array("I", map(crc32, "\n".join(lines).encode("utf-8", "surrogatepass").split(b"\n")) if lines else ())


class Cut(NamedTuple):
    """The end of a beginning that several heads share."""

    lines: int
    digest: int

    @classmethod
    def after(cls, lines: Lines, count: int) -> Cut:
        return cls(count, crc32(lines[:count]))


class Difference(NamedTuple):
    """A run of lines that was replaced. Either side may be empty."""

    old: range
    new: range


def differences(old: Lines, new: Lines) -> list[Difference]:
    """Return the runs of lines in which two prompts differ."""
    start = common_length(old, new)
    end = common_length(old[start:][::-1], new[start:][::-1])
    old_stop, new_stop = len(old) - end, len(new) - end
    found, old_at, new_at = [], start, start
    for old_start, new_start, length in _steady_runs(old[start:old_stop], new[start:new_stop]):
        found.append(Difference(range(old_at, start + old_start), range(new_at, start + new_start)))
        old_at, new_at = start + old_start + length, start + new_start + length
    found.append(Difference(range(old_at, old_stop), range(new_at, new_stop)))
    return [each for each in found if each.old or each.new]


def _steady_runs(old: Sequence[int], new: Sequence[int]) -> list[tuple[int, int, int]]:
    """(start in old, start in new, length) of runs that both hold in the same order. It takes linear time."""
    counts = Counter(old)
    place = {line: index for index, line in enumerate(old) if counts[line] == 1}
    runs, old_done, new_done, at = [], 0, 0, 0
    while at < len(new):
        source = place.get(new[at], -1)
        length = common_length(old[source:], new[at:]) if source >= old_done else 0
        if length >= _STEADY_RUN:
            back = common_length(old[old_done:source][::-1], new[new_done:at][::-1])
            runs.append((source - back, at - back, length + back))
            old_done, new_done = source + length, at + length
        at += length or 1
    return runs
