"""How often the simulator predicts the read that a provider reported.

    python -m benchmarks.prediction FOLDER [--errors]

FOLDER holds `<provider>/*.jsonl`, one recorded sequence of exchanges a file. Its optional `index.jsonl` has a line for
each, with `file` and `flags`; a flag says that the recording does not show all that the cache held. Each read is
predicted before its own usage is seen. Every request but a file's first counts, if its read was reported.
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from msgspec.structs import replace

from warmprompt.audit.auditor import Auditor, audit_logs
from warmprompt.audit.entries import LogEntry
from warmprompt.audit.readers import read_log

from .arguments import parser_for

TARGET = 0.97
GROUPS = {(): "none", ("keys_sorted_by_recorder",): "key order"}
NEAR = 128  # tokens: one step of an automatic cache


def measure(folder: Path, *, show_errors: bool = False) -> dict[tuple[str, str], Counter[str]]:
    """Counts by provider, and by the sequence's flags: none, "key order" alone, or other."""
    index = folder / "index.jsonl"
    entries = map(json.loads, index.read_text(encoding="utf-8-sig").splitlines()) if index.exists() else ()
    flags = {entry["file"]: entry["flags"] for entry in entries}
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for path in sorted(folder.glob("*/*.jsonl")):
        name = path.relative_to(folder).as_posix()
        group = GROUPS.get(tuple(flags.get(name, ())), "other")
        audit, count = audit_logs([path], what_if=False), counts[path.parent.name, group]
        count.update(requests=len(audit.rows), skipped=len(audit.skipped))
        entries = [item for item in read_log(path) if isinstance(item, LogEntry)]
        count["violations"] += false_violations(entries)
        for row in audit.rows[1:]:
            if row.usage and row.usage.read is not None:
                predicted = predicted_read([each for each in entries if each.line <= row.line])
                error = abs(predicted - row.usage.read)
                count.update(follow_ups=1, exact=error == 0, near=error <= max(NEAR, 0.05 * row.usage.read))
                if show_errors and error:
                    print(name, flags.get(name), row.number, predicted, row.usage.read, row.cause)
    return counts


def predicted_read(entries: list[LogEntry]) -> int:
    """For the last request, by an audit that is never shown its usage."""
    auditor = Auditor(priced=False)
    for entry in [*entries[:-1], replace(entries[-1], usage=None)]:
        auditor.add(entry)
    return auditor.finish().rows[-1].predicted.read or 0


def false_violations(entries: list[LogEntry]) -> int:
    """Accepted requests that the rules would refuse. The audit trusts a response, so here it is shown none."""
    auditor = Auditor(priced=False)
    for entry in entries:
        if entry.status == 200:
            auditor.add(replace(entry, status=None, usage=None))
    return sum(bool(row.violations) for row in auditor.finish().rows)


def main(folder: str, *, show_errors: bool = False) -> bool:
    counts = measure(Path(folder), show_errors=show_errors)
    print(f"{'provider':12}{'flags':10}{'follow-ups':>11}{'exact':>7}{'within 128 tokens or 5%':>25}")
    for (provider, group), count in sorted(counts.items()):
        print(f"{provider:12}{group:10}{count['follow_ups']:11}{count['exact']:7}{count['near']:25}")
    total = sum(counts.values(), Counter())
    print(f"{total['requests']} requests, {total['skipped']} unreadable, {total['violations']} false violations")
    target = counts["anthropic", "none"] + counts["bedrock", "none"]
    print(f"Unflagged Anthropic and Bedrock: {target['exact']} of {target['follow_ups']} exact (target {TARGET:.0%})")
    wider = target + counts["anthropic", "key order"] + counts["bedrock", "key order"]
    print(f"With those whose only flag is the order of keys: {wider['exact']} of {wider['follow_ups']} exact")
    return target["exact"] >= TARGET * target["follow_ups"] > 0 and not total["violations"]


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--errors", dest="show_errors", action="store_true", help="list each wrong prediction")
    sys.exit(not main(**vars(parser.parse_args())))
