"""A conversation as JSON data: `{"warmprompt_state": VERSION, "checksum": ..., "data": {...}}`."""

from __future__ import annotations

import json
import struct
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ...errors import StateError
from ...habits.table import Habits
from ...plain import Json, digest
from ..setup import Options
from . import dump_v1, dump_v2
from .state import State

STATE_VERSION = 2
_MOST_REUSES = 32
_GROWING_TABLES = ("texts", "heads", "requests")  # whose rows never change
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def dump(options: Options, state: State, habits: Habits | None = None) -> Json:
    """Write the newest format. With `habits`, it holds those of the conversation's own prompts."""
    data = dump_v2.write(options, state, habits, dump_v2.TableWriter())
    return {"warmprompt_state": STATE_VERSION, "checksum": digest(_canonical(data)), "data": data}


class Dumper:
    """Dumps one conversation again and again, for a store. It writes out only what is new since the last time."""

    def __init__(self) -> None:
        self._tables, self._uses = dump_v2.TableWriter(), 0
        self._encoded_rows = defaultdict[str, list[str]](list)

    def text(self, options: Options, state: State) -> str:
        """Return a dump as JSON text."""
        self._uses += 1
        # The tables only grow, so they are begun anew before they hold much that nothing refers to.
        if self._uses % _MOST_REUSES == 0 or not self._tables.has_only_heads_of(state.branches):
            self._tables = dump_v2.TableWriter()
            self._encoded_rows.clear()
        self._tables.refresh_receipts()
        fields = sorted(dump_v2.write(options, state, None, self._tables).items())
        data = "{" + ",".join(f'"{name}":{self._encoded(name, value)}' for name, value in fields) + "}"
        return f'{{"warmprompt_state":{STATE_VERSION},"checksum":{digest(data)},"data":{data}}}'

    def _encoded(self, name: str, value: Any) -> str:
        if name not in _GROWING_TABLES:
            return _canonical(value)
        rows = self._encoded_rows[name]
        rows += map(_canonical, value[len(rows) :])
        return f"[{','.join(rows)}]"


def load(stored: Mapping[str, Any], habits: Habits | None = None) -> tuple[Options, State]:
    """Read any format. `habits` gains what the dump knows better."""
    if not isinstance(stored, Mapping) or "warmprompt_state" not in stored:
        hint = "; parse it with json.loads first" if isinstance(stored, str | bytes) else ""
        raise StateError(f"This is not what Conversation.dump() returns{hint}.")
    version = stored["warmprompt_state"]
    if isinstance(version, int) and version > STATE_VERSION:
        raise StateError(
            f"This dump has format {version}, newer than this release's {STATE_VERSION}; upgrade warmprompt."
        )
    try:
        if version not in (1, 2) or stored["checksum"] != digest(_canonical(stored["data"])):
            raise ValueError("it does not match its checksum")
        return dump_v1.read(stored["data"]) if version == 1 else dump_v2.read(stored["data"], habits)
    except (LookupError, RecursionError, TypeError, ValueError, struct.error) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise StateError(
            f"This dump is damaged: {cause}. Start a new conversation; that costs one cache miss."
        ) from error
