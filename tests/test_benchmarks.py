"""The cost benchmarks' arithmetic, and the benchmarks' command lines. Nothing here is timed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import application_costs, costs, traffic
from benchmarks.applications import APPLICATIONS, Call, Message, traffic_of
from benchmarks.providers import MODELS, Setting


def system_tokens(output, layout):
    line = next(line for line in output.splitlines() if line.strip().startswith(layout))
    return [int(number.replace(",", "")) for number in line.split()[-2:]]


def test_the_eleven_token_case_agrees_with_the_arithmetic(capsys):
    assert costs.todo_change(1)
    output = capsys.readouterr().out
    assert system_tokens(output, "two zones")[1] == round(3740 * 0.1 + 5201 * 1.25) + 1
    assert system_tokens(output, "three zones") == [224 + 100, round((3740 + 4977) * 0.1 + 224 * 1.25)]


def test_a_log_is_billed_like_the_traffic_that_it_holds(tmp_path):
    calls = list(traffic.generated(costs.SONNET, 1, (20, 20)))
    layout, log = costs.Zoned(("global",), ("project",), ("turn",)), tmp_path / "log.jsonl"
    rows = [{"time": time, "request": request} for call in calls for time, request in layout.requests(call)]
    log.write_text("\n".join(map(json.dumps, rows)))
    logged = traffic.logged([log])
    assert [call.request["messages"] for call in logged] == [call.request["messages"] for call in calls]
    assert costs.compare("log", logged)


@pytest.mark.parametrize("name", APPLICATIONS)
def test_a_seed_fixes_an_applications_traffic(name):
    calls = traffic_of(name, 40, seed=1)
    assert len(calls) == 40
    assert calls == traffic_of(name, 40, seed=1) != traffic_of(name, 40, seed=2)


@pytest.mark.parametrize(
    ("model", "setting", "pause", "prices"),
    [
        ("Sonnet 4.6", Setting(), 60, [1, 1]),
        ("Sonnet 4.6", Setting("5m"), 60, [1.25, 0.1]),
        ("Sonnet 4.6", Setting("5m"), 600, [1.25, 1.25]),
        ("Opus 5.5", Setting("1h"), 600, [2, 0.05]),
        ("GPT-5.6", Setting(explicit=True), 60, [1, 1]),
        ("GPT-5.6", Setting(), 60, [1.25, 1.25]),
        ("GPT-5.6", Setting("30m", explicit=True), 600, [1.25, 0.1]),
        ("Prefix cache", Setting(), 60, [1, 0.1]),
    ],
)
def test_two_questions_under_one_long_prompt_are_billed_at_the_published_prices(model, setting, pause, prices):
    provider, paid = application_costs.new_provider(model), []
    for now, question in ((0, "Why?"), (pause, "How?")):
        call = Call(steady=["Be brief. " * 2000], messages=[Message("user", question)], reply=Message("assistant", "."))
        before = provider.cost
        tokens = provider.bill(provider.request(call, setting), now).total
        paid.append((provider.cost - before) / tokens)
    assert paid == pytest.approx(prices, abs=0.01)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", ["retrieval", "pruning"])
def test_a_wrapped_client_that_is_off_is_billed_as_written(monkeypatch, name, model):
    monkeypatch.setenv("WARMPROMPT_MODE", "off")
    result = application_costs.compare(name, model, call_count=8, seed=1)
    assert (result.with_id, result.without_id) == (1, 1)


def test_a_dearer_run_fails_the_benchmark_and_is_named_as_the_worst(monkeypatch, capsys):
    def compare(application, model, *, call_count, seed):
        ratio = 1.05 if (application, model, seed) == ("clock", "GPT-5.6", 2) else 0.5
        return application_costs.Result(application, model, seed, Setting(), with_id=0.5, without_id=ratio)

    monkeypatch.setattr(application_costs, "compare", compare)
    assert application_costs.main(["clock", "pruning"], calls=1, seeds=[1])
    assert not application_costs.main(["clock", "pruning"], calls=1, seeds=[1, 2])
    assert "| GPT | no id | 0.50 (clock) | 1.05 (clock) |" in capsys.readouterr().out


def command(*arguments):
    root = Path(__file__).parents[1]
    return subprocess.run([sys.executable, "-m", *arguments], cwd=root, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    "name",
    [
        "",
        ".application_costs",
        ".audit",
        ".costs",
        ".instructions",
        ".prediction",
        ".probe",
        ".server_chats",
        ".speed",
        ".tokens",
        ".transcripts",
    ],
)
def test_help_describes_a_benchmark_and_runs_nothing(name):
    done = command(f"benchmarks{name}", "--help")
    assert (done.returncode, done.stdout[:6], done.stderr) == (0, "usage:", "")


def test_an_unusable_log_is_no_missed_target(tmp_path):
    done = command("benchmarks", str(tmp_path / "absent.jsonl"))
    assert done.returncode == 1
    assert "cannot be read" in done.stderr
    assert "target" not in done.stderr
