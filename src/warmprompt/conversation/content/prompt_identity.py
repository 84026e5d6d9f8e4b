"""Which prompt a request has: the one of a known habit, or a new one."""

from __future__ import annotations

from collections.abc import Sequence

from ...assembly.passages import Passage
from ...assembly.split import lines_of
from ...habits.habit import Habit
from ...habits.lines import text_digest
from ...plain import common_length, fold, shallow_copy
from ..setup import Setup
from .spans import located_spans, shape_of
from .system import CallersSystem
from .tools import Toolset

_SHARED_BEGINNING = 1000  # characters that make two prompts related, whatever follows
_TELLING_LINE = 30  # characters
_SMALL = 400  # characters


def find_habit(setup: Setup, model: str, system: CallersSystem, toolset: Toolset) -> Habit:
    """Return a copy of the habit of the most similar prompt, for this request to add to."""
    base = text_digest(" ".join([setup.options.api, model, *setup.definition.by_name]))
    if not system.blocks and not setup.definition.sections:
        base = fold(base, toolset.names)
    keys = _keys(base, system)
    candidates = sorted(setup.habits.candidates(keys), key=lambda habit: -habit.calls)
    known = next((habit for habit in candidates if habit.lines == system.digests), None)
    known = known or next((habit for habit in candidates if _resembles(system, habit)), None)
    habit = shallow_copy(known) if known else setup.habits.start(habit_id=keys[0], link_key=keys[-1])
    habit.keys = keys
    return habit


def is_another_prompt(old: Sequence[Passage], new: Sequence[Passage]) -> bool:
    """Say whether these pieces are another agent's: they open otherwise, or most of the old text is gone."""
    if len(old) == len(new) and all(first.text == second.text for first, second in zip(old, new, strict=True)):
        return False
    if not old or not new:
        return True
    old_opening, new_opening = ([*map(shape_of, lines_of(pieces[0].text))] for pieces in (old, new))
    if old_opening[:1] != new_opening[:1]:
        return True
    if not old[0].labelled and 2 * _missing(old_opening, new_opening) > sum(map(len, old_opening)):
        return True
    old_lines, new_lines = (lines_of("\n".join(piece.text for piece in pieces)) for pieces in (old, new))
    return _missing(old_lines, new_lines) > max(_SMALL, sum(map(len, old_lines)) / 2)


def _missing(old: Sequence[str], new: Sequence[str]) -> int:
    kept = set(new)
    return sum(len(line) for line in old if line not in kept)


def _keys(base: int, system: CallersSystem) -> tuple[int, ...]:
    """The keys of the whole prompt, of a few telling lines, and last of its first line without numbers."""
    if ("keys", base) not in system.memo:
        lines, digests = system.lines, system.digests
        telling = [digests[at] for at in (1, 2, -1) if at < len(lines) > 1 and len(lines[at]) >= _TELLING_LINE]
        first = text_digest(shape_of(lines[0])) if lines else 0
        system.memo["keys", base] = tuple(
            fold(base, key) for key in (text_digest(digests.tobytes().hex()), *telling, first)
        )
    keys: tuple[int, ...] = system.memo["keys", base]
    return keys


def _resembles(system: CallersSystem, habit: Habit) -> bool:
    digests = system.digests
    shared = common_length(digests, habit.lines)
    if sum(map(len, system.lines[:shared])) >= _SHARED_BEGINNING:
        return True
    changing = {index for lines in located_spans(habit, system).values() for index in lines}
    steady = [index for index in range(len(digests)) if index not in changing]
    known = set(habit.lines)
    same = sum(len(system.lines[index]) for index in steady if digests[index] in known)
    return 2 * same > sum(len(system.lines[index]) for index in steady)
