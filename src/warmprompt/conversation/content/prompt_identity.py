"""Which prompt a request has: the one of a known habit, or a new one."""

from __future__ import annotations

import re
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
#: Agents often share a long preface, and differ in a sentence such as this.
_ROLE = re.compile(r"\b(You are|You're|Act as|Your role is) (now )?(a|an|the)\b")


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
    """Say whether these pieces are another agent's: they open otherwise, name another role, or are mostly new."""
    if len(old) == len(new) and all(first.text == second.text for first, second in zip(old, new, strict=True)):
        return False
    if not old or not new:
        return True
    if old[0].text != new[0].text and _opens_otherwise(old[0], new[0]):
        return True
    current = {piece.text for piece in new}
    changed = "\n".join(piece.text for piece in old if piece.text not in current)
    limit = max(_SMALL, sum(len(piece.text) for piece in old) / 2)
    if len(changed) <= limit and not _ROLE.search(changed):
        return False
    new_lines = lines_of("\n".join(current))
    kept = set(new_lines)
    gone = [line for line in lines_of(changed) if line not in kept]
    old_roles = {shape_of(line) for line in gone if _ROLE.search(line)}
    if old_roles and old_roles - {shape_of(line) for line in new_lines if _ROLE.search(line)}:
        return True
    return sum(map(len, gone)) > limit


def _opens_otherwise(old: Passage, new: Passage) -> bool:
    """Whether two first pieces differ in their first line, or in most of their text. Numbers do not count."""
    old_lines, new_lines = lines_of(old.text), lines_of(new.text)
    if [*map(shape_of, old_lines[:1])] != [*map(shape_of, new_lines[:1])]:
        return True
    gone, added = set(old_lines).difference(new_lines), set(new_lines).difference(old_lines)
    missing = _missing([shape_of(line) for line in old_lines if line in gone], [*map(shape_of, added)])
    return 2 * missing > sum(map(len, old_lines))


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
