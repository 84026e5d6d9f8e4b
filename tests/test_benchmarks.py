"""The cost benchmark's arithmetic, and the benchmarks' command lines. Nothing here is timed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import costs, traffic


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


def command(*arguments):
    root = Path(__file__).parents[1]
    return subprocess.run([sys.executable, "-m", *arguments], cwd=root, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    "name", ["", ".audit", ".costs", ".instructions", ".prediction", ".speed", ".tokens", ".transcripts"]
)
def test_help_describes_a_benchmark_and_runs_nothing(name):
    done = command(f"benchmarks{name}", "--help")
    assert (done.returncode, done.stdout[:6], done.stderr) == (0, "usage:", "")


def test_an_unusable_log_is_no_missed_target(tmp_path):
    done = command("benchmarks", str(tmp_path / "absent.jsonl"))
    assert done.returncode == 1
    assert "cannot be read" in done.stderr
    assert "target" not in done.stderr
