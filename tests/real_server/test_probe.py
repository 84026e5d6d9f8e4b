"""The probe's cases and scoring, against readers whose behaviour is known. All but the last test need no server."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from benchmarks import probe
from benchmarks.probe_cases import DISTANCES, KINDS, LARGE_KINDS, SCENES_A_ROUND, Case, scene
from benchmarks.probe_requests import requests
from warmprompt import Wording
from warmprompt.tokens import estimate

SETTINGS = {"model": "local"}
SEEDS = range(SCENES_A_ROUND)
CASES_OF_A_KIND = 6  # in those seeds


def statements(request):
    """The lines of a request that answer its question, oldest first."""
    lines = "\n".join(message["content"] for message in request["messages"]).splitlines()
    subject = re.fullmatch(r"(?:What is our|Who is the) (.*)\?", lines[-1])[1]
    return [line for line in lines if f"The {subject} is " in line] or ["Not set."]


def answers(pick, *layouts, seeds=SEEDS):
    return list(probe.measure(lambda request: pick(statements(request)), seeds, layouts, SETTINGS, "self-hosted"))


def right_by_kind(pick, layout):
    return Counter(answer.case.kind for answer in answers(pick, layout) if answer.verdict == "right")


def test_a_seed_fixes_its_scene_and_any_round_has_every_kind_equally():
    assert scene(5) == scene(5) != scene(6)
    for first in (0, 1003):
        turns = [turn for seed in range(first, first + SCENES_A_ROUND) for turn in scene(seed)]
        counts = Counter((case.kind, case.distance) for turn in turns for case in turn.cases)
        assert counts == {(kind, distance): 3 for kind in KINDS for distance in DISTANCES}


def test_large_sections_are_over_200_tokens_and_half_of_them_over_500():
    scenes = [turns for turns in map(scene, range(4 * SCENES_A_ROUND)) if turns[-1].cases[0].kind in LARGE_KINDS]
    sizes = [estimate(turn.texts["page"]) for turns in scenes for turn in turns if turn.texts]
    assert min(sizes) > 200
    assert sum(size > 500 for size in sizes) == len(sizes) / 2


@pytest.mark.parametrize("layout", ["rewritten", "wrap", "wrap-no-id"])
def test_the_latest_value_is_in_view_and_no_stale_one(layout):
    assert right_by_kind(" ".join, layout) == dict.fromkeys(KINDS, CASES_OF_A_KIND)


def test_declared_sections_show_a_stale_value_at_most_where_a_large_one_is_edited():
    right = right_by_kind(" ".join, "sections")
    assert all(right[kind] == CASES_OF_A_KIND for kind in KINDS if kind != "large, edited")
    assert right_by_kind(lambda lines: lines[-1], "sections")["large, edited"] == CASES_OF_A_KIND


def test_the_probe_sees_the_requests_that_wrap_changes():
    assert {answer.is_as_written for answer in answers(" ".join, "wrap", seeds=[0])} == {True, False}


def test_under_append_a_reader_of_the_head_alone_is_right_only_about_values_that_changed_back():
    assert right_by_kind(lambda lines: lines[0], "append") == {"changed back": CASES_OF_A_KIND}


def test_under_append_the_newest_statement_is_right_unless_it_was_withdrawn():
    expected = {kind: CASES_OF_A_KIND for kind in KINDS if kind != "withdrawn"}
    assert right_by_kind(lambda lines: lines[-1], "append") == expected


def test_changed_lines_really_travel_as_lines():
    case, request = next(requests(scene(1), "append", SETTINGS, "self-hosted"))
    note = request["messages"][-1]["content"]
    assert re.findall(r"^([-+]) .* (\w+)\.$", note, re.MULTILINE) == [("-", case.stale), ("+", case.latest)]


def test_a_default_that_misleads_the_reader_misses_the_target_and_append_does_not_count(capsys):
    misled = answers(lambda lines: lines[0], "rewritten", "append")
    assert probe.report(misled)
    assert "| append | 36 | 6 (16.7%) | -83.3 ±14.6 |" in capsys.readouterr().out
    assert not probe.report([each._replace(layout=each.layout.replace("append", "wrap")) for each in misled])


@pytest.mark.parametrize(
    ("latest", "answer", "verdict"),
    [
        ("Nina", "It is NINA.", "right"),
        ("Nina", "Nina and Oscar.", "stale"),
        ("Nina", "Ninaa.", "other"),
        ("Nina", "The port is 80.\nThe reviewer is Nina.", "other"),
        (None, "Nobody.", "right"),
        (None, "Oscar", "stale"),
        (None, "", "other"),
    ],
)
def test_scoring(latest, answer, verdict):
    assert Case("changed", "near", "Who?", latest, "Oscar").judge(answer) == verdict


def test_a_note_for_a_short_change_is_short():
    wording, text = Wording(), "- [x] Write a failing test for the parser"
    assert estimate(wording.envelope(wording.replaced, "todo", text, trusted=True)) <= 50


@pytest.mark.engine
def test_the_command_scores_the_tiny_model_as_knowing_no_value(server, tmp_path):
    log = tmp_path / "answers.jsonl"
    command = [sys.executable, "-m", "benchmarks.probe", "--base-url", f"{server.url}/v1", "--log", log]
    command += ["--scenes", "6", "--max-tokens", "2", "--layouts", "sections", "wrap"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    rows = done.stdout.splitlines()[-3:]
    assert all(row.endswith("| 0 | 0 | 6 | 0 | 0 | 0 |") for row in rows)  # it never names a withdrawn value
    assert len(log.read_text().splitlines()) == 3 * 36
