"""The sentences of an audit, which the terminal, the page and the test assertion share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..audit import variants
from ..audit.entries import Skipped
from ..audit.results import Audit, Finding, Miss
from ..audit.totals import Group, day_of
from .terminal import one_line

_MOST_NUMBERS = 8
_MOST_NOTICES = 10
_FEW_CONVERSATIONS = 3
_EVIDENCE = {"reported": "reported by the provider", "seen": "seen in the log", "inferred": "inferred"}


def counted(number: int, noun: str) -> str:
    """Write a number with its noun, in the plural unless it is 1."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}es" if noun.endswith("s") else f"{number:,} {noun}s"


def requests(numbers: Sequence[int]) -> str:
    if len(numbers) == 1:
        return f"request {numbers[0]}"
    if len(numbers) > _MOST_NUMBERS:
        return counted(len(numbers), "request")
    return f"requests {', '.join(map(str, numbers))}"


def title(finding: Finding) -> str:
    return f"{finding.agent}: {finding.title}" if finding.agent else finding.title


def evidence(finding: Finding) -> str:
    """Say how a finding's cause is known, in brackets after a space."""
    return f" ({_EVIDENCE[finding.evidence]})" if finding.evidence else ""


def tokens(finding: Finding) -> str:
    if finding.cause == "unread_writes":
        return "no token billed again, but a write's premium paid for nothing"
    if finding.changed:
        return f"{counted(finding.changed, 'token')} changed, {finding.billed_again:,} billed again"
    return f"{counted(finding.billed_again, 'token')} billed again"


def where(audit: Audit, number: int, miss: Miss) -> str:
    row, found = audit.rows[number - 1], miss.difference
    parts = [f"{short_path(row.file)}:{row.line}" if row.file else f"request {number}"]
    if miss.detail:
        parts.append(miss.detail)
    if found and found.message is not None:
        parts.append(f"message {found.message}")
    if found and found.offset:
        parts.append(f"character {found.offset:,}")
    return ", ".join(parts)


def short_path(path: str) -> str:
    """Write the home folder as `~`."""
    home = str(Path.home())
    is_below_home = path.startswith(home) and path[len(home) : len(home) + 1] in ("/", "\\")
    return "~" + path[len(home) :] if is_below_home else path


def sources(audit: Audit) -> Iterator[str]:
    """Say which folders were read."""
    for source in audit.sources:
        owner = f"{source.agent}: " if source.agent else ""
        older = f", and {source.older_files:,} from before --since left out" if source.older_files else ""
        yield f"{owner}{short_path(source.path)} ({counted(source.files, 'file')}{older})"


def unread_lines(audit: Audit) -> Iterator[str]:
    """Yield a line for each of the first few things that could not be read."""
    yield from _notices("skipped", audit.skipped)
    yield from _notices("warning", audit.warnings)


def _notices(label: str, notices: Sequence[Skipped]) -> Iterator[str]:
    for notice in notices[:_MOST_NOTICES]:
        place = f"{notice.file}, line {notice.line}" if notice.line else notice.file
        yield one_line(f"{label}: {place}: {notice.reason}")
    if len(notices) > _MOST_NOTICES:
        yield f"{label}: {len(notices) - _MOST_NOTICES:,} more, which --json lists"


def is_large(audit: Audit, days: Sequence[Group]) -> bool:
    """Return whether a log is better seen by day and by conversation than request by request."""
    return audit.conversations > _FEW_CONVERSATIONS or len(days) > 1


def conversation(group: Group) -> str:
    """Say whose conversation this is, and when it began."""
    first = group.rows[0]
    parts = [] if first.time is None else [day_of(first.time)]
    if first.agent:
        parts.append(f"{first.agent} sub-agent" if first.is_subagent else first.agent)
    parts.append(short_path(first.project) if first.project else f"conversation {first.conversation}")
    return ", ".join(parts)


def main_cause(group: Group) -> str:
    """Name the cause that a group lost the most on, with its share of the loss."""
    for name, cost in group.lost_by_cause.items():
        if any(cost):
            return f"{name} {cost.share_of(group.lost):.0%}"
    return ""


def compactions(audit: Audit) -> str:
    cost = audit.compaction_cost.in_words()
    return f"{counted(audit.compactions, 'compaction')} cost {cost} in new cache entries, which counts as no miss."


def what_if(audit: Audit) -> list[tuple[str, str, str]]:
    """Return each variant's name, cost and change against the log. Nothing, if there is no variant."""
    costs = dict(audit.what_if.costs) if audit.what_if else {}
    if len(costs) < 2:
        return []
    logged = costs.pop(variants.AS_LOGGED)
    rows = [(variants.AS_LOGGED, logged.in_words(), "")]
    for name, cost in costs.items():
        change = round(100 * cost.minus(logged).share_of(logged))
        rows.append((name, cost.in_words(), f"{change:+}%" if change else "0%"))
    return rows


def caveats(audit: Audit) -> Iterator[str]:
    """Yield what a reader must know to judge the figures."""
    yield "Costs are for input only, at list prices."
    if any(row.agent for row in audit.rows):
        yield "A subscription bills in another way."
    if audit.cost.base_tokens:
        yield "A base token (bt, or + in a table) is the price of one uncached token, on a model without a list price."
    if audit.modelled:
        yield f"The log has no cache counts for {counted(audit.modelled, 'request')}, so those are modelled."
    if audit.uncounted:
        yield f"For {counted(audit.uncounted, 'request')} the log has only the input's size, which counts as uncached."
    if not audit.timed:
        yield "The log has no times, so expiry and races cannot be seen."
    if audit.since is not None and any(row.time is None for row in audit.rows):
        yield "--since leaves in the requests that have no time."
    if audit.backwards * 2 > len(audit.rows):
        yield "The log seems to run newest first, which makes these findings unsound: sort it by time."
    yield from _replay_caveats(audit)
    if audit.forgotten:
        yield (
            f"{counted(audit.forgotten, 'request')} began in mid-conversation after idle conversations were dropped "
            "from memory, and count as first requests."
        )


def _replay_caveats(audit: Audit) -> Iterator[str]:
    if audit.what_if is None:
        if audit.findings:
            yield "Without replays, no advice is given on markers, lifetimes or wrap."
    elif audit.what_if.unreplayed and variants.WARMPROMPT in audit.what_if.costs:
        yield (
            f"The replay through warmprompt leaves {counted(audit.what_if.unreplayed, 'request')} as logged: "
            "prepared already, continuing a history on the server, malformed, or not in the log."
        )
