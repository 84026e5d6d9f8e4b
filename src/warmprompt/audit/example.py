"""A made-up log of a coding agent with common faults. `python -m warmprompt.audit.example` writes it anew.

No provider answered these requests, so the log has no usage.
"""

from __future__ import annotations

import gzip
import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ..plain import Json

EXAMPLE = Path(__file__).with_name("example.jsonl.gz")

_START = datetime(2026, 12, 1, 9, tzinfo=UTC)
_MARKER = {"cache_control": {"type": "ephemeral"}}
_PARTS = ("cart", "checkout", "invoice", "ledger", "refund", "search", "stock", "tax")
_TOOLS = [
    {
        "name": name,
        "description": f"{name.capitalize()} a file of the repository. Paths are relative to its root.",
        "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
    }
    for name in ("edit", "read", "search", "test")
]
_RULES = "\n".join(
    f"- Before you {verb} the {part} module, read its tests, and run them again afterwards."
    for part in _PARTS * 4
    for verb in ("change", "rename", "split", "document")
)
_TODOS = ("[ ] find the rounding error", "[x] find the rounding error\n[ ] fix it", "[x] fix it\n[ ] add a test")


def _system(clock: datetime, todo: str) -> str:
    return (
        f"You are a coding agent in the repository of a web shop.\n\n# Rules\n{_RULES}\n\n"
        f"# Environment\nPlatform: linux\nLast build: {clock:%Y-%m-%d %H:%M:%S}\n\n# Todo list\n{todo}"
    )


def _round(agent: str, turn: int) -> list[Json]:
    part, call = _PARTS[turn % len(_PARTS)], f"toolu_{agent}_{turn}"
    source = "\n".join(f"def {part}_total(order):\n    return round(sum(order.{part}), 2)\n" for _ in range(60))
    use = {"type": "tool_use", "id": call, "name": "read", "input": {"path": f"shop/{part}.py"}}
    result = {"type": "tool_result", "tool_use_id": call, "content": source}
    return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]


def _exchange(time: datetime, system: str, tools: list[Json], history: list[Json], extra: str | None = None) -> Json:
    parts = history[-1]["content"] + ([{"type": "text", "text": extra}] if extra else [])
    request = {
        "model": "claude-opus-5-5",
        "max_tokens": 4096,
        "tools": tools,
        "system": [{"type": "text", "text": system, **_MARKER}],
        "messages": [*history[:-1], {"role": "user", "content": [*parts[:-1], parts[-1] | _MARKER]}],
    }
    return {"time": time.isoformat(), "request": request}


def _main_agent() -> Iterator[Json]:
    history: list[Json] = [{"role": "user", "content": [{"type": "text", "text": "Invoices are off by a cent."}]}]
    time = built = _START
    for turn in range(28):
        time += timedelta(seconds=720 if turn == 22 else 30)
        built = time if turn in (7, 13, 19, 25) else built
        system = _system(built, _TODOS[(turn >= 10) + (turn >= 17)])
        reminder = "<reminder>Run the tests before you finish.</reminder>" if turn == 3 else None
        yield _exchange(time, system, _TOOLS[::-1] if turn >= 15 else _TOOLS, history, reminder)
        history = [*history, *_round("main", turn)]


def _sub_agent() -> Iterator[Json]:
    history: list[Json] = [{"role": "user", "content": [{"type": "text", "text": "Where are amounts rounded?"}]}]
    for turn in range(4):
        time = _START + timedelta(seconds=155 + 6 * turn)
        yield _exchange(time, f"You search code and report.\n{_RULES[:3000]}", _TOOLS[1:3], history)
        history = [*history, *_round("search", turn)]


def example_text() -> str:
    exchanges = sorted([*_main_agent(), *_sub_agent()], key=lambda exchange: str(exchange["time"]))
    return "".join(f"{json.dumps(exchange)}\n" for exchange in exchanges)


if __name__ == "__main__":
    EXAMPLE.write_bytes(gzip.compress(example_text().encode(), mtime=0))
