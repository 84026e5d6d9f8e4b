"""The cost benchmark's arithmetic. Nothing here is timed."""

import json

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
