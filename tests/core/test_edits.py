"""A large section's change is said by its lines, and can be read in one way only."""

import json

import pytest
from support import Agent, flat, prose, quarter

from warmprompt import Prompt, Section

STEPS = [f"Run migration step number {number} on the production database" for number in range(30)]


def note(before, after):
    agent = Agent(delivery="append")
    agent.todo = before
    agent.send()
    agent.todo = after
    return flat(agent.turn())[-1][1]["text"].splitlines()[2:-1]


@pytest.mark.parametrize("done", [0, 1, 6, 7])
def test_a_line_that_is_repeated_is_found_by_the_lines_before_it(done):
    tasks = [{"task": f"Migrate table {number}", "status": "pending"} for number in range(12)]
    before = json.dumps(tasks, indent=0)
    tasks[done]["status"] = "done"
    assert note(before, json.dumps(tasks, indent=0)) == [
        f'  "task": "Migrate table {done}",',
        '- "status": "pending"',
        '+ "status": "done"',
    ]


@pytest.mark.parametrize(
    ("at", "lines"), [(0, ["+ Back up", f"  {STEPS[0]}"]), (3, [f"  {STEPS[2]}", "+ Back up"]), (30, ["+ Back up"])]
)
def test_an_added_line_shows_its_place(at, lines):
    assert note("\n".join(STEPS), "\n".join([*STEPS[:at], "Back up", *STEPS[at:]])) == lines


def test_a_section_with_no_landmark_is_restated():
    lines = ["pending"] * 80
    changed = [*lines[:40], "done", *lines[41:]]
    assert note("\n".join(lines), "\n".join(changed)) == changed


def test_a_removal_names_every_line():
    kept = [step.upper() for step in STEPS] * 3
    assert note("\n".join(kept + STEPS), "\n".join(kept)) == [f"- {line}" for line in STEPS]


def test_what_the_budget_cuts_is_given_by_its_ends():
    rules = Section("rules", "\n".join(STEPS), scope="project", priority=60, delivery="append")
    agent = Agent(prompt=Prompt([rules, Section("todo", lambda agent: agent.todo)], budget=500, tokenizer=quarter))
    agent.send()
    agent.todo = prose(300)
    lines = flat(agent.turn())[-1][1]["text"].splitlines()
    assert [line for line in lines if line.startswith("- ")][4:] == [f"- {line}" for line in ["[...]", *STEPS[-4:]]]
