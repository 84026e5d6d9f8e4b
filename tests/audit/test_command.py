import gzip
import json
import sys

import pytest
from audit.audit_kit import RULES, history, lines, request, timed, usage
from audit.test_apis import APIS, body
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import tool

from warmprompt.audit.auditor import Auditor
from warmprompt.audit.example import EXAMPLE, example_text
from warmprompt.audit.readers import entry_of
from warmprompt.audit.readers.decoding import BadRecord
from warmprompt.cli import main
from warmprompt.errors import LogError
from warmprompt.report.audit_json import json_lines
from warmprompt.report.audit_text import audit_view

HEALTHY = timed([request(history(turn)) for turn in range(4)])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder where `log` holds this data, and returns its status, output and errors."""

    def run(data, *arguments):
        (tmp_path / "log").write_bytes(data.encode() if isinstance(data, str) else data)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["warmprompt", "audit", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def test_a_healthy_log(run):
    status, output, errors = run(lines(HEALTHY), "log")
    assert (status, errors) == (0, "")
    assert "4 requests in 1 conversation: 0 misses" in output
    assert "No findings." in output
    assert "modelled" in output


def test_json_lists_every_request_in_order(run):
    records = timed([request(history(0)), request(history(1), RULES + "!"), request(history(2), ttl="1h", tools=[])])
    records[0]["usage"] = usage(0, 3100)
    status, output, _ = run(lines(records), "log", "--json")
    data = json.loads(output)
    assert (status, data["format"]) == (0, 1)
    assert [(each["line"], each["usage"], each["cause"], each["violations"]) for each in data["requests"]] == [
        (1, {"read": 0, "written": 3100, "uncached": 3}, None, []),
        (2, None, "system_changed", []),
        (3, None, "tools_changed", []),
    ]
    assert data["findings"][data["requests"][1]["finding"]]["requests"] == [2]


@pytest.mark.parametrize(("rate", "status"), [("0.6", 0), ("60%", 0), ("0.9", 1), ("90%", 1), ("90", 2), ("nan", 2)])
def test_fail_under(run, rate, status):
    found, _, errors = run(lines(HEALTHY), "log", "--fail-under", rate)
    assert found == status
    assert ["", "is under 90.0%", "is no rate"][status] in errors


def test_a_failed_threshold_still_gives_the_reports(run, tmp_path):
    status, output, _ = run(lines(HEALTHY), "log", "--json", "--html", "page", "--fail-under", "1", "--no-what-if")
    assert (status, json.loads(output)["what_if"]) == (1, None)
    assert (tmp_path / "page").read_text(encoding="utf-8").startswith("<!doctype html>")


def test_a_terminal_is_shown_progress(run, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, output, errors = run(lines(HEALTHY), "log", "--json")
    assert "Auditing" in errors
    assert json.loads(output)["totals"]["requests"] == 4


def test_several_logs_are_one_stream(run, tmp_path):
    (tmp_path / "later").write_bytes(gzip.compress(lines(HEALTHY[2:]).encode()))
    data = json.loads(run(lines(HEALTHY[:2]), "log", "later", "--json")[1])
    assert [(each["file"], each["follows"]) for each in data["requests"]][1:3] == [("log", 1), ("later", 2)]


def test_bad_foreign_and_cut_off_lines_are_reported_and_the_rest_is_audited(run):
    malformed = request(history(0)) | {"messages": [{"role": "robot", "content": "Hi"}]}
    data = lines(HEALTHY[:2]) + "{oops\n" + lines([{"level": "info"}, malformed, *HEALTHY[2:]])[:-50]
    status, output, errors = run(data, "log", "--json")
    assert status == 0
    assert [(each["line"], each["cause"]) for each in json.loads(output)["requests"]] == [
        (1, None),
        (2, None),
        (6, None),
    ]
    expected = [(3, "not valid JSON"), (4, "not a request to a model"), (5, "'robot'"), (7, "cut off")]
    for notice, (line, reason) in zip(errors.splitlines(), expected, strict=True):
        assert notice.startswith(f"skipped: log, line {line}: ")
        assert reason in notice


@pytest.mark.parametrize(
    ("data", "arguments", "cause"),
    [
        ("", ["log"], "log: the file is empty"),
        ("name,age\nAda,36\n", ["log"], "log: unknown format"),
        ('{"level": "info"}\n', ["log"], "log: unknown format. It seems to be JSON with the keys level. The formats"),
        ('{"model": "m", "system": "", "messages": [5]}\n', ["log"], "log: no request can be read (line 1"),
        (lines(HEALTHY).replace("\n", "\r"), ["log"], "not with CR alone"),
        ('{"warmprompt_log": 2}\n', ["log"], "Upgrade warmprompt"),
        ("", ["missing"], "missing: cannot be read"),
        ("", ["."], ".: no call to a model is logged there"),
        ("", [], "try --example"),
        (lines(HEALTHY), ["log", "--html", "log"], "would overwrite this log"),
        (lines(HEALTHY), ["log", "--html", "no/page"], "page: cannot be written"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_unusable_input_is_named_with_status_2(run, tmp_path, data, arguments, cause):
    status, _, errors = run(data, *arguments)
    assert status == 2
    assert cause in errors
    assert (tmp_path / "log").read_bytes() == data.encode()


@pytest.mark.parametrize(
    ("reported", "notice"),
    [
        (usage(0, "3100"), "skipped: log, line 2: The usage is malformed: a count of tokens is text"),
        (usage(-1, 3100), "skipped: log, line 2: The usage is malformed: a count of tokens is negative"),
        ({"tokens_in": 3100}, "warning: log, line 2: the usage is unknown"),
    ],
)
def test_usage_that_cannot_be_read_is_reported(run, reported, notice):
    assert run(lines([HEALTHY[0], HEALTHY[1] | {"usage": reported}]), "log")[2].startswith(notice)


def test_log_text_cannot_drive_the_terminal(run):
    odd = "\x1b[2J\x9b\x07\u202e\ud800[bold]:smile:"
    records = [
        request(history(0), f"{RULES}\n# {odd}\nA"),
        request(history(1), f"{RULES}\n# {odd}\n{odd}"),
        request(history(2), tools=[tool(odd)]),
        request(history(3), model=f"claude{odd}"),
        request(history(4)) | {"messages": [{"role": odd, "content": ""}]},
        {"url": f"https://llm.example/{odd}", "request": {}},
    ]
    for options in ([], ["--json"]):
        status, output, errors = run(lines(records), "log", "--html", "page", *options)
        assert status == 0
        assert not set(output + errors) & set("\x1b\x9b\x07\u202e")
        assert "[bold]:smile:" in output
        assert r"\x1b[2J" in errors


def test_the_example_log_is_what_its_module_writes():
    assert gzip.decompress(EXAMPLE.read_bytes()).decode() == example_text()


def test_the_example_log_shows_the_faults_that_it_was_given(run):
    data = json.loads(run("", "--example", "--json")[1])
    assert [(finding["title"], finding["requests"]) for finding in data["findings"]] == [
        ('A timestamp changed: system prompt, "Environment"', [12, 18, 24, 30]),
        ('The system prompt changed: "Todo list"', [15, 22]),
        ("The cache expired", [27]),
        ("The tools were reordered", [20]),
        ("A reminder was sent once and not replayed: user message", [5]),
    ]
    costs = data["what_if"]["costs"]
    assert costs["through warmprompt"]["dollars"] < costs["as logged"]["dollars"] / 2


def places(value):
    """Every (container, key) in some JSON data."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


ODD_VALUES = [None, True, -1, 1e308, float("nan"), float("inf"), "", "x", [], [None], [[]], {}, {"type": "x"}, [{}]]
CHAT = ("openai-chat", {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 5}})
NAMES_AND_USAGE = [
    ("anthropic", usage(5, 5) | {"server_tool_use": {}}),
    CHAT,
    ("openai-responses", {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 5}}),
    ("bedrock", {"inputTokens": 9, "cacheReadInputTokens": 5, "cacheDetails": [{"ttl": "1h", "inputTokens": 1}]}),
    ("gemini", {"promptTokenCount": 9, "cachedContentTokenCount": 5}),
    CHAT,
]


@settings(max_examples=150)
@example(APIS[0], False, 5, True)  # a tool's name
@example(APIS[0], False, 26, float("inf"))  # a count
@example(APIS[0], False, 27, 1e308)
@example(APIS[4], False, 17, {})  # a text
@given(st.sampled_from(APIS), st.booleans(), st.integers(0, 10**6), st.sampled_from(ODD_VALUES))
def test_a_value_of_the_wrong_kind_never_gives_a_traceback(api, is_own, place, value):
    name, counts = NAMES_AND_USAGE[APIS.index(api)]
    own = {"warmprompt_log": 1, "api": name, "route": "direct", "sections": {"a": "Be"}} if is_own else {}
    records = timed([body(api, turn, "Be brief.") for turn in range(3)])
    records = json.loads(json.dumps([record | own | {"usage": counts} for record in records]))
    container, key = (found := list(places(records[1])))[place % len(found)]
    container[key] = value
    auditor, refused = Auditor(what_if=True), 0
    for line, record in enumerate(records, 1):
        try:
            auditor.add(entry_of("log", line, record))
        except BadRecord:
            refused += 1
        except LogError:  # a format from the future
            return
    result = auditor.finish()
    audit_view(result)
    totals = json.loads("".join(json_lines(result)), parse_constant=pytest.fail)["totals"]
    assert totals["requests"] + len(result.skipped) + refused == 3
    assert totals["requests"] >= 2
    assert 0 <= totals["hit_rate"] <= 1


@pytest.mark.parametrize(("route", "cause"), [("direct", "no_breakpoint"), ("self-hosted", None)])
def test_the_route_decides_whether_markers_are_needed(run, route, cause):
    turns = [{"role": role, "content": "Go on."} for role in ("user", "assistant", "user")]
    bodies = [{"model": "local", "max_tokens": 9, "system": RULES, "messages": turns[:count]} for count in (1, 3)]
    _, output, _ = run(lines(bodies), "log", "--json", "--route", route)
    second = json.loads(output)["requests"][1]
    assert (second["cause"], second["predicted"]["read"] > 0) == (cause, cause is None)


@pytest.mark.parametrize(("model", "cause"), [("qwen3-coder-plus", None), ("claude-sonnet-4-6", "no_breakpoint")])
def test_without_markers_qwen_has_an_implicit_cache_and_claude_none(run, model, cause):
    turns = [{"role": role, "content": RULES} for role in ("system", "user", "assistant", "user")]
    _, output, _ = run(lines([{"model": model, "messages": turns[:count]} for count in (2, 4)]), "log", "--json")
    second = json.loads(output)["requests"][1]
    assert (second["cause"], second["predicted"]["read"] > 0) == (cause, cause is None)
