"""What a habit says about a caller's system prompt: which lines to move out, and where a shared beginning ends."""

from __future__ import annotations

from collections.abc import Mapping

from ...habits.habit import Habit, Span
from ...habits.lines import Cut, Lines
from ...plain import common_length
from .delivery import DeliveryPolicy
from .division import Division
from .system import CallersSystem

_LEAST_BLOCK = 1000  # characters; less is not worth a marker
_MOST_CUTS_IN_A_HEAD = 3
_MOST_CUTS, _MOST_HEADS = 32, 6  # in a habit


def spans_to_move(
    system: CallersSystem, habit: Habit, located: Mapping[int, range], policy: DeliveryPolicy
) -> tuple[Span, ...]:
    """Return the spans whose text belongs out of the head. The whole prompt never does."""
    moved, line_count = [], 0
    for key, lines in located.items():
        volatility = habit.changing.get(key)
        if volatility and volatility.span and system.named_lines.isdisjoint(lines):
            tokens = policy.counter.text("\n".join(system.lines[lines.start : lines.stop]))
            if policy.belongs_out_of_head(tokens, volatility):
                moved.append(volatility.span)
                line_count += len(lines)
    return tuple(sorted(moved)) if line_count < len(system.lines) else ()


def shared_cuts(division: Division, habit: Habit, located: Mapping[int, range]) -> tuple[int, ...]:
    """Return after how many lines to end a block: where other heads part from this one, or where it has changed."""
    lines, system = division.lines, division.system
    known = [cut.lines for cut in _with_new_cut(habit, lines) if Cut.after(lines, cut.lines) == cut]
    changing = [span.start for span in located.values() if not any(span.start in each for each in division.ranges)]
    before_change = [start - sum(len(each) for each in division.ranges if each.start < start) for start in changing]
    chosen: list[int] = []
    offset = 0
    for count in sorted({*known, *sorted(before_change)[:1]}):
        if 0 < count < len(lines) and (end := system.offsets[division.original_line(count)]) - offset >= _LEAST_BLOCK:
            chosen.append(count)
            offset = end
    return tuple(chosen[:_MOST_CUTS_IN_A_HEAD])


def learn_head(habit: Habit, lines: Lines) -> None:
    """Have a habit remember a head, and where it parts from the others."""
    if not lines or lines in habit.heads[-1:]:
        return
    cuts = _with_new_cut(habit, lines)
    # Those that this head has are the last to be forgotten.
    habit.cuts = tuple(sorted(cuts, key=lambda cut: Cut.after(lines, cut.lines) == cut))[-_MOST_CUTS:]
    habit.heads = (*(each for each in habit.heads if each != lines), lines)[-_MOST_HEADS:]


def _with_new_cut(habit: Habit, lines: Lines) -> tuple[Cut, ...]:
    shared = max((common_length(lines, other) for other in habit.heads if other != lines), default=0)
    return tuple(dict.fromkeys([*habit.cuts, Cut.after(lines, shared)])) if shared else habit.cuts
