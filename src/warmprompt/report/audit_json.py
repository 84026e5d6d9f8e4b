"""An audit as JSON, written a request at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict

from ..audit.results import Audit, Cost, Finding, Row
from ..plain import Json
from ..usage import Usage

FORMAT = 1


def json_lines(audit: Audit) -> Iterator[str]:
    """The lines of one JSON object."""
    ranks = {finding: rank for rank, finding in enumerate(audit.findings)}
    what_if = audit.what_if and {
        "costs": {name: _cost(cost) for name, cost in audit.what_if.costs.items()},
        "unreplayed": audit.what_if.unreplayed,
    }
    totals = {
        "requests": len(audit.rows),
        "conversations": audit.conversations,
        "misses": audit.misses,
        "modelled": audit.modelled,
        **(_usage(audit.usage) or {}),
        "hit_rate": audit.hit_rate,
        "cost": _cost(audit.cost),
        "lost": _cost(audit.lost),
    }
    yield f'{{"format": {FORMAT},\n"totals": {json.dumps(totals)},\n"what_if": {json.dumps(what_if)},'
    yield from _listed("findings", map(_finding, audit.findings), ",")
    yield from _listed("skipped", map(asdict, audit.skipped), ",")
    yield from _listed("warnings", map(asdict, audit.warnings), ",")
    yield from _listed("requests", (_request(row, ranks) for row in audit.rows), "}")


def _listed(name: str, items: Iterator[Json], end: str) -> Iterator[str]:
    line = f'"{name}": ['
    for index, item in enumerate(items):
        yield line + "," * bool(index)
        line = f"  {json.dumps(item)}"
    yield f"{line}]{end}"


def _usage(usage: Usage | None) -> Json | None:
    return {"read": usage.read, "written": usage.written, "uncached": usage.uncached} if usage else None


def _cost(cost: Cost) -> Json:
    return {"dollars": round(cost.dollars, 6), "base_tokens": round(cost.base_tokens)}


def _finding(finding: Finding) -> Json:
    return {
        "cause": finding.cause,
        "title": finding.title,
        "fix": finding.fix,
        "across_conversations": finding.across_conversations,
        "requests": finding.requests,
        "changed": finding.changed,
        "billed_again": finding.billed_again,
        "cost": _cost(finding.cost),
        "examples": [{"request": number, **asdict(miss)} for number, miss in finding.examples],
    }


def _request(row: Row, ranks: dict[Finding, int]) -> Json:
    return {
        "number": row.number,
        "file": row.file,
        "line": row.line,
        "model": row.model,
        "conversation": row.conversation,
        "follows": row.follows,
        "pause": row.pause,
        "status": row.status,
        "usage": _usage(row.usage),
        "predicted": _usage(row.predicted),
        "cause": row.cause,
        "billed_again": row.billed_again,
        "finding": row.finding and ranks[row.finding],
        "violations": row.violations,
    }
