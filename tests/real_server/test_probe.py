"""The probe's cases and scoring, against readers whose behaviour is known. These tests need no server."""

import re
from collections import Counter

import pytest

from benchmarks import probe
from benchmarks.probe_cases import DISTANCES, KINDS, Case, scene
from benchmarks.probe_wordings import CANDIDATES
from warmprompt import Wording
from warmprompt.tokens import estimate

SETTINGS = {"model": "local"}
SEEDS = range(8)


def statements(request):
    """The lines of a request that answer its question, oldest first."""
    lines = "\n".join(message["content"] for message in request["messages"]).splitlines()
    subject = re.fullmatch(r"(?:What is our|Who is the) (.*)\?", lines[-1])[1]
    return [line for line in lines if f"The {subject} is " in line]


def right_by_kind(pick, layout):
    def ask(request):
        return pick(statements(request) or ["Not set."])

    answers = probe.measure(ask, SEEDS, layout, SETTINGS, route="self-hosted")
    return Counter(answer.case.kind for answer in answers if answer.verdict == "right")


def test_a_seed_fixes_its_scene_and_each_half_has_every_kind_equally():
    assert scene(5) == scene(5) != scene(6)
    for first in (0, probe.REPORT_SEEDS_FROM):
        turns = [turn for seed in range(first, first + probe.SCENES_A_HALF) for turn in scene(seed)]
        counts = Counter((case.kind, case.distance) for turn in turns for case in turn.cases)
        assert counts == {(kind, distance): 24 for kind in KINDS for distance in DISTANCES}


@pytest.mark.parametrize("layout", ["rewritten", "latest", "auto"])
def test_no_stale_value_is_in_view(layout):
    assert right_by_kind(" ".join, layout) == dict.fromkeys(KINDS, 12)


def test_under_append_a_reader_of_the_head_alone_is_right_only_about_values_that_changed_back():
    assert right_by_kind(lambda lines: lines[0], "append") == {"changed back": 12}


def test_under_append_the_newest_statement_is_right_unless_it_was_withdrawn():
    assert right_by_kind(lambda lines: lines[-1], "append") == {"changed": 12, "changed back": 12, "changed lines": 12}


def test_changed_lines_really_travel_as_lines():
    case, request = next(probe.requests(scene(3), "append", SETTINGS, route="self-hosted"))
    note = request["messages"][-1]["content"]
    assert re.findall(r"^([-+]) .* (\w+)\.$", note, re.MULTILINE) == [("-", case.stale), ("+", case.latest)]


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


def test_the_default_wording_is_one_that_the_probe_compares():
    assert Wording() in CANDIDATES.values()


@pytest.mark.parametrize("wording", CANDIDATES.values(), ids=CANDIDATES)
def test_a_note_for_a_short_change_is_short(wording):
    text = "- [x] Write a failing test for the parser"
    assert estimate(wording.envelope(wording.replaced, "todo", text, trusted=True)) <= 50


@pytest.mark.engine
def test_the_command_scores_the_tiny_model_as_knowing_no_value(server, tmp_path, capsys):
    log = tmp_path / "answers.jsonl"
    probe.main(["--base-url", f"{server.url}/v1", "--scenes", "4", "--max-tokens", "2", "--log", str(log)])
    rows = capsys.readouterr().out.splitlines()[-4:]
    assert [row.split(" | ")[4] for row in rows] == ["0 / 0"] * 4
    assert len(log.read_text().splitlines()) == 4 * 24
