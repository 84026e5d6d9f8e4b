"""The command without arguments, on folders, and with --since."""

import json
import os
import sys

import pytest
import zstandard
from audit.audit_kit import START, history, lines, request, timed
from audit.transcript_kit import CALLS, Call, claude_code, codex, gemini_lines, iso, opencode_messages, pi

from warmprompt.cli import main

DAY = 86_400
PLACES = {
    ".claude/projects/-garden/s1.jsonl": claude_code(CALLS),
    ".config/claude/projects/-garden/s2/subagents/agent-1.jsonl": claude_code(CALLS, "b", sessionId="s2"),
    ".codex/sessions/2026/12/01/rollout-1.jsonl": codex(CALLS),
    ".gemini/tmp/garden/chats/session-1.jsonl": gemini_lines(CALLS),
    ".pi/agent/sessions/--garden--/1.jsonl": pi(CALLS),
    **{f".local/share/opencode/storage/message/ses_1/{each['id']}.json": [each] for each in opencode_messages(CALLS)},
}


def save(folder, files):
    for name, records in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(lines(records), encoding="utf-8")


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setenv("COLUMNS", "200")
        monkeypatch.setattr(sys, "argv", ["warmprompt", "audit", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_without_arguments_every_agents_folder_is_read_and_left_as_it_was(home, run):
    bystanders = {".gemini/tmp/garden/logs.json": [{"a": 1}], ".local/share/opencode/auth.json": [{"key": "k"}]}
    save(home, PLACES | bystanders | {".claude/projects/-garden/new.jsonl": []})
    before = snapshot(home)
    status, output, errors = run()
    assert (status, errors, snapshot(home)) == (0, "", before)
    assert "24 requests in 6 conversations: 6 misses" in output
    for line in ("Claude Code: ~/.claude/projects (1 file)", "opencode: ~/.local/share/opencode (4 files)"):
        assert f"Read {line}" in output
    assert "The dearest conversations" in output


def test_a_rollout_that_codex_has_compressed_counts_once(home, run):
    packed = home / ".codex/archived_sessions/rollout-1.jsonl.zst"
    packed.parent.mkdir(parents=True)
    packed.write_bytes(zstandard.compress(lines(codex(CALLS)).encode()))
    for files in ({}, {".codex/sessions/rollout-1.jsonl": codex(CALLS)}):
        save(home, files)
        status, output, errors = run("--json")
        assert (status, errors, json.loads(output)["totals"]["requests"]) == (0, "", 4)


def test_the_groups_add_up_to_the_totals(home, run):
    later = [call._replace(at=call.at + 3 * DAY) for call in CALLS]
    save(home, PLACES | {".claude/projects/-shed/s3.jsonl": claude_code(later, "c", sessionId="s3", cwd="/shed")})
    data = json.loads(run("--json")[1])
    assert {each["agent"]: each["requests"] for each in data["by_agent"]} == {
        "Claude Code": 12,
        **dict.fromkeys(("Codex", "Gemini CLI", "opencode", "pi"), 4),
    }
    assert [each["project"] for each in data["by_project"]] == ["/garden", "/shed", "garden"]
    assert len(data["by_day"]) > 1
    for groups in ("by_day", "by_agent", "by_project", "dearest_conversations"):
        for name in ("cost", "lost"):
            added = sum(each[name]["dollars"] for each in data[groups])
            assert added == pytest.approx(data["totals"][name]["dollars"], abs=1e-5)


@pytest.mark.parametrize(
    ("variable", "name", "records"),
    [
        ("CLAUDE_CONFIG_DIR", "projects/p/s.jsonl", claude_code(CALLS)),
        ("CODEX_HOME", "archived_sessions/rollout.jsonl", codex(CALLS)),
        ("GEMINI_CLI_HOME", ".gemini/tmp/p/chats/s.jsonl", gemini_lines(CALLS)),
        ("PI_CODING_AGENT_DIR", "sessions/p/s.jsonl", pi(CALLS)),
        ("XDG_DATA_HOME", "opencode/storage/message/s/m.json", opencode_messages(CALLS)),
    ],
)
def test_an_agents_variable_moves_its_folder(tmp_path, monkeypatch, run, variable, name, records):
    save(tmp_path, {name: records})
    monkeypatch.setenv(variable, str(tmp_path))
    assert json.loads(run("--json")[1])["totals"]["requests"] == 4


def test_in_a_folder_a_foreign_or_broken_file_is_named_and_the_rest_is_read(tmp_path, run):
    save(tmp_path, {"a/s.jsonl": claude_code(CALLS), "package.json": [{"name": "x"}], "node_modules/b.json": [{}]})
    (tmp_path / "b.jsonl.gz").write_bytes(b"\x1f\x8b broken")
    status, output, errors = run(tmp_path, tmp_path / "a", "--json")
    assert (status, json.loads(output)["totals"]["requests"]) == (0, 4)
    assert errors.splitlines() == [
        f"skipped: {tmp_path / 'b.jsonl.gz'}: the gzip data is cut off",
        f"skipped: {tmp_path / 'package.json'}: no known format: it seems to be JSON with the keys name",
    ]


def test_the_page_never_replaces_a_log_that_was_found(tmp_path, run):
    save(tmp_path, {"s.jsonl": claude_code(CALLS)})
    assert run(tmp_path, "--html", tmp_path / "s.jsonl")[0] == 2
    assert (tmp_path / "s.jsonl").read_text() == lines(claude_code(CALLS))


@pytest.mark.parametrize("records", [claude_code(CALLS[:3]), timed([request(history(n)) for n in range(3)], 4000)])
def test_since_counts_later_calls_but_knows_the_earlier_ones(tmp_path, run, records):
    save(tmp_path, {"log": records})
    data = json.loads(run(tmp_path / "log", "--since", iso(5000), "--json")[1])
    assert [(each["number"], each["follows"], each["cause"]) for each in data["requests"]] == [(1, None, "expired")]
    assert data["what_if"]["costs"]["as logged"] == data["totals"]["cost"]


def test_since_takes_an_age_and_leaves_old_files_unread(tmp_path, run, monkeypatch):
    save(
        tmp_path, {"old.jsonl": [{"foreign": 1}], "new.jsonl": claude_code([Call(0, 0, 9000), Call(9 * DAY, 0, 9100)])}
    )
    for name, time in [("old.jsonl", START), ("new.jsonl", START + 9 * DAY)]:
        os.utime(tmp_path / name, (time, time))
    monkeypatch.setattr("time.time", lambda: START + 10 * DAY)
    _, output, errors = run(tmp_path, "--since", "7d")
    assert ("1 request in" in output, "1 from before --since left out" in output, errors) == (True, True, "")
    assert "no call is recent enough" in run(tmp_path, "--since", "2h")[2]


@pytest.mark.parametrize("when", ["01/02/2026", "yesterday", "7"])
def test_an_ambiguous_time_is_refused(run, when):
    status, _, errors = run("--example", "--since", when)
    assert (status, "2026-12-01" in errors) == (2, True)
