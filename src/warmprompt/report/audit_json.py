"""An audit as JSON, written a request at a time."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict

import msgspec

from ..audit import totals
from ..audit.results import Audit, Cost, Finding, Miss, Row
from ..audit.totals import Group
from ..plain import Json
from ..usage import Usage

FORMAT = 1
_MOST_CONVERSATIONS = 20


def json_lines(audit: Audit) -> Iterator[str]:
    """Yield the lines of one JSON object."""
    ranks = {finding: rank for rank, finding in enumerate(audit.findings)}
    dearest = totals.dearest_conversations(audit, _MOST_CONVERSATIONS)
    yield f'{{"format": {FORMAT},'
    yield f'"totals": {json.dumps(_totals(audit))},'
    yield f'"what_if": {json.dumps(_what_if(audit))},'
    yield from _listed("findings", map(_finding, audit.findings))
    yield from _listed("sources", map(asdict, audit.sources))
    yield from _listed("by_day", ({"day": each.name} | _group(each) for each in totals.by_day(audit)))
    yield from _listed("by_agent", ({"agent": each.name} | _group(each) for each in totals.by_agent(audit)))
    yield from _listed("by_project", ({"project": each.name} | _group(each) for each in totals.by_project(audit)))
    yield from _listed("dearest_conversations", map(_conversation, dearest))
    yield from _listed("skipped", map(asdict, audit.skipped))
    yield from _listed("warnings", map(asdict, audit.warnings))
    yield from _listed("requests", (_request(row, ranks) for row in audit.rows), end="}")


def _listed(name: str, items: Iterable[Json], end: str = ",") -> Iterator[str]:
    line, separator = f'"{name}": [', ""
    for item in items:
        yield line + separator
        line, separator = f"  {_ascii(item)}", ","
    yield f"{line}]{end}"


def _ascii(item: Json) -> str:
    """Encode with the fast encoder, unless there is text to escape: a log must not drive the terminal."""
    try:
        return msgspec.json.encode(item).decode("ascii")
    except UnicodeError:
        return json.dumps(item)


def _totals(audit: Audit) -> Json:
    return {
        "requests": len(audit.rows),
        "conversations": audit.conversations,
        "misses": audit.misses,
        "modelled": audit.modelled,
        **(_usage(audit.usage) or {}),
        "output": audit.output,
        "hit_rate": audit.hit_rate,
        "cost": _cost(audit.cost),
        "lost": _cost(audit.lost),
        "compactions": audit.compactions,
        "compaction_cost": _cost(audit.compaction_cost),
    }


def _what_if(audit: Audit) -> Json | None:
    if audit.what_if is None:
        return None
    costs = {name: _cost(cost) for name, cost in audit.what_if.costs.items()}
    return {"costs": costs, "unreplayed": audit.what_if.unreplayed}


def _usage(usage: Usage | None) -> Json | None:
    return {"read": usage.read, "written": usage.written, "uncached": usage.uncached} if usage else None


def _cost(cost: Cost) -> Json:
    return {"dollars": round(cost.dollars, 6), "base_tokens": round(cost.base_tokens)}


def _group(group: Group) -> Json:
    return {
        "requests": len(group.rows),
        "misses": group.misses,
        "cost": _cost(group.cost),
        "lost": _cost(group.lost),
        "lost_by_cause": {cause: _cost(cost) for cause, cost in group.lost_by_cause.items()},
    }


def _conversation(group: Group) -> Json:
    first = group.rows[0]
    about = {"conversation": first.conversation, "name": group.name, "file": first.file}
    return about | {"agent": first.agent, "project": first.project} | _group(group)


def _finding(finding: Finding) -> Json:
    return {
        "cause": finding.cause,
        "evidence": finding.evidence,
        "title": finding.title,
        "agent": finding.agent,
        "fix": finding.fix,
        "saving": _cost(finding.saving) if finding.saving else None,
        "across_conversations": finding.across_conversations,
        "requests": finding.requests,
        "changed": finding.changed,
        "billed_again": finding.billed_again,
        "cost": _cost(finding.cost),
        "examples": [_example(number, miss) for number, miss in finding.examples],
    }


def _example(number: int, miss: Miss) -> Json:
    return {
        "request": number,
        "cause": miss.cause,
        "changed": miss.changed,
        "billed_again": miss.billed_again,
        "difference": asdict(miss.difference) if miss.difference else None,
        "detail": miss.detail,
    }


def _request(row: Row, ranks: dict[Finding, int]) -> Json:
    miss = row.miss
    return {
        "number": row.number,
        "file": row.file,
        "line": row.line,
        "time": row.time,
        "model": row.model,
        "conversation": row.conversation,
        "follows": row.follows,
        "pause": row.pause,
        "status": row.status,
        "usage": _usage(row.usage),
        "output": row.output,
        "predicted": _usage(row.predicted),
        "cause": row.cause if miss else None,
        "evidence": miss.evidence if miss else None,
        "compaction": row.is_compaction,
        "billed_again": miss.billed_again if miss else 0,
        "finding": ranks[row.finding] if row.finding else None,
        "violations": row.violations,
    }
