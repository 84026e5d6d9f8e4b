"""The simulator and the rules against traffic that providers really answered."""

import pytest

from benchmarks.prediction import measure
from warmprompt.audit.auditor import audit_logs
from warmprompt.report.audit_page import audit_page


@pytest.fixture(scope="module")
def counts(shared):
    return measure(shared / "recorded")


def test_no_accepted_request_is_called_a_violation(counts):
    assert sum(count["requests"] for count in counts.values()) > 500
    assert [key for key, count in counts.items() if count["violations"] or count["skipped"]] == []


@pytest.mark.parametrize(
    ("provider", "flags", "follow_ups", "exact"),
    [
        ("anthropic", "none", 10, 10),
        ("bedrock", "none", 5, 4),
        ("anthropic", "key order", 56, 56),
        ("bedrock", "key order", 5, 5),
        ("anthropic", "other", 24, 15),
        ("bedrock", "other", 8, 8),
    ],
)
def test_the_predicted_read_is_as_good_as_the_manual_says(counts, provider, flags, follow_ups, exact):
    assert counts[provider, flags]["follow_ups"] == follow_ups
    assert counts[provider, flags]["exact"] >= exact


def test_logs_of_real_recorders_are_audited_whole(shared):
    paths = sorted((shared / "recorded" / "formats").iterdir())
    assert paths
    for path in paths:
        found = audit_logs([path])
        assert all(row.usage for row in found.rows), path.name
        assert (found.violations, found.what_if.unreplayed) == ({}, 0), path.name
        assert path.name in audit_page(found)
