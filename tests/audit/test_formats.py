"""What holds for every format of transcript and trace."""

import contextlib
import gzip
import json

import pytest
from audit.audit_kit import lines
from audit.test_command import ODD_VALUES, places
from audit.transcript_kit import CALLS, WRITERS, audited, expected_totals, totals
from hypothesis import given, settings
from hypothesis import strategies as st

from warmprompt.audit.auditor import audit_logs
from warmprompt.errors import LogError
from warmprompt.report.audit_json import json_lines
from warmprompt.report.audit_text import audit_view

SAVED = {
    "lines": lambda records: lines(records).encode(),
    "a BOM, CRLF and blank lines": lambda records: ("\ufeff\n" + lines(records)).replace("\n", "\r\n\r\n").encode(),
    "gzipped": lambda records: gzip.compress(lines(records).encode()),
    "an indented array": lambda records: json.dumps(records, indent=2).encode(),
    "indented objects": lambda records: "\n".join(json.dumps(each, indent=2) for each in records).encode(),
    "sorted keys": lambda records: "\n".join(json.dumps(each, sort_keys=True) for each in records).encode(),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("write", WRITERS)
def test_the_same_calls_give_the_same_audit(tmp_path, write, saved):
    (tmp_path / "log").write_bytes(SAVED[saved](write(CALLS)))
    found = audit_logs([tmp_path / "log"])
    assert totals(found) == expected_totals(CALLS)
    assert (found.skipped, found.warnings, found.conversations) == ([], [], 1)
    assert [row.cause for row in found.rows] == [None, None, "expired", None]
    assert found.findings[0].billed_again == pytest.approx(9500, rel=0.02)


@pytest.mark.parametrize("write", WRITERS)
def test_a_copy_of_a_file_counts_nothing_twice(tmp_path, write):
    assert totals(audited(tmp_path, write(CALLS), write(CALLS))) == expected_totals(CALLS)


@pytest.mark.parametrize("write", [write for write in WRITERS if len(write(CALLS)) > 1])
def test_a_file_that_is_being_written_keeps_its_whole_lines(tmp_path, write):
    text = lines(write(CALLS))
    (tmp_path / "log").write_text(text + text[:30])
    found = audit_logs([tmp_path / "log"])
    assert totals(found) == expected_totals(CALLS)
    assert [notice.reason for notice in found.skipped] == [
        "the last line is cut off; the file may still be being written"
    ]


@pytest.mark.parametrize("saved", ["lines", "an indented array"])
@pytest.mark.parametrize("write", WRITERS)
def test_half_an_emoji_loses_no_call(tmp_path, write, saved):
    records = [each | {"note": "\ude00"} if isinstance(each, dict) else each for each in write(CALLS)]
    (tmp_path / "log").write_bytes(SAVED[saved](records))
    assert totals(audit_logs([tmp_path / "log"])) == expected_totals(CALLS)


@pytest.mark.parametrize("write", WRITERS)
@settings(max_examples=25)
@given(place=st.integers(0, 10**6), value=st.sampled_from(ODD_VALUES))
def test_a_value_of_the_wrong_kind_never_gives_a_traceback(tmp_path, write, place, value):
    records = json.loads(json.dumps(write(CALLS)))
    container, key = (found := list(places(records)))[place % len(found)]
    container[key] = value
    with contextlib.suppress(LogError):
        result = audited(tmp_path, records)
        audit_view(result)
        assert 0 <= json.loads("".join(json_lines(result)), parse_constant=pytest.fail)["totals"]["hit_rate"] <= 1


@pytest.mark.parametrize(
    ("data", "seems"),
    [
        ("model,tokens\ngpt-5,12\n", "a table in CSV or TSV"),
        ("<!doctype html>", "HTML or XML"),
        ("Dear diary", "plain text"),
        ("\0\1\2", "binary data"),
        ('{"token": "secret", "messages": [{"sender": "me"}]}', "JSON with the keys token, messages"),
    ],
)
def test_an_unknown_format_is_described(tmp_path, data, seems):
    (tmp_path / "log").write_text(data)
    with pytest.raises(
        LogError, match=f"unknown format. It seems to be {seems}. The formats .* Claude Code, Codex"
    ) as error:
        audit_logs([tmp_path / "log"])
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("folder", ["samples", "generated"])
def test_the_files_of_real_tools_have_their_known_totals(shared, folder):
    base = shared / "transcripts" / folder
    known = json.loads((base / "expected.json").read_text(encoding="utf-8"))
    assert known
    for name, expected in known.items():
        found = audit_logs([base / name])
        usage = found.usage
        counts = {"uncached_input": usage.uncached, "cache_read": usage.read, "cache_write": usage.written}
        assert {"calls": len(found.rows), **counts, "output": found.output} == expected, name
        assert (found.skipped, found.warnings) == ([], []), name
