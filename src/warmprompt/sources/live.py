"""Sections for values that the host program owns and that change while the agent works.

Each takes a `source`: a value, or a plain or async function of no argument or of the conversation's context. Without
one, the value is the context's key or attribute of the section's name. None or an empty value means "absent now".
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Set
from typing import Any

from ..section import Content, Section, argument_count
from .priorities import PRIORITIES

MAX_CHARACTERS = 25_000
MEMORY_LINES = 200
PERMISSION_MODES = {
    "default": "The user is asked before tools edit files or run commands.",
    "acceptEdits": "File edits need no approval. The user is asked before other actions.",
    "plan": "Read and plan only. Change nothing until the user has accepted the plan.",
    "dontAsk": "Nobody is asked: a tool call that is not allowed in advance is denied.",
    "bypassPermissions": "Tool calls run without approval, so take extra care with what cannot be undone.",
}
_CHECKBOXES = {"completed": "[x]", "in_progress": "[in progress]", "pending": "[ ]"}


def critical_reminder(source: object = None) -> Section:
    """Text that the agent must not lose sight of."""
    return _live("critical_reminder", source, _listed)


def permission_mode(source: object = None) -> Section:
    """`default`, `acceptEdits`, `plan`, `dontAsk`, `bypassPermissions`, or your own words."""
    return _live("permission_mode", source, _mode, required=True)


def deny_rules(source: object = None) -> Section:
    """A list of what is forbidden. It is never shortened. The host must still enforce it."""
    heading = "These are forbidden. Do not try them, directly or by another route:"
    return _live("deny_rules", source, lambda rules: f"{heading}\n{_listed(rules)}", required=True)


def language(source: object = None) -> Section:
    """The language of replies, by name."""
    return _live("language", source, lambda name: f"Reply in {_listed(name)}. Leave code and identifiers as they are.")


def diagnostics(source: object = None) -> Section:
    """Compiler and linter messages: text, or a list."""
    return _live("diagnostics", source, _retrieved("Current diagnostics:"), trusted=False)


def ide_selection(source: object = None) -> Section:
    """What is selected in the editor: text, or a mapping such as {"path": ..., "lines": ..., "text": ...}."""
    return _live("ide_selection", source, _retrieved("Selected in the user's editor:"), trusted=False)


def open_files(source: object = None) -> Section:
    """The paths that are open in the editor."""
    return _live("open_files", source, _retrieved("Open in the user's editor:"), trusted=False)


def memory(source: object = None) -> Section:
    """What the agent keeps between conversations. The first 200 lines are sent."""
    return _live("memory", source, lambda value: _clipped(_listed(value), MEMORY_LINES))


def recalled_memory(source: object = None) -> Section:
    """Memories that were retrieved for this turn: text, or a list."""
    return _live("recalled_memory", source, _retrieved("Recalled, and possibly out of date:"), trusted=False)


def conversation_notes(source: object = None) -> Section:
    """Working notes of this conversation: text, or a list."""
    return _live("conversation_notes", source, _listed)


def mcp_instructions(source: object = None) -> Section:
    """The connected MCP servers, as {name: instructions}. Each server comes and goes by itself."""
    return _live("mcp_instructions", source, _servers, trusted=False)


def todo(source: object = None) -> Section:
    """Text, or a list of texts or of {"content": ..., "status": "pending" | "in_progress" | "completed"}."""
    return _live("todo", source, lambda items: _listed(items, _todo_item))


def token_budget(source: object = None) -> Section:
    """The number of tokens left. It is rounded down to two digits, so that it changes less often."""
    return _live("token_budget", source, _tokens_left, delivery="latest", reason="a counter is stale at once")


def _live(name: str, source: object, render: Callable[[Any], Content], **options: Any) -> Section:
    """Make a section that takes its value from `source` before each request, and puts it into words with `render`."""

    def rendered(value: object) -> Content:
        if value or type(value) is int:  # 0 tokens left is a value, not an absence
            return render(value)
        return None

    async def awaited(pending: Awaitable[object]) -> Content:
        return rendered(await pending)

    def content(context: object) -> Content | Awaitable[Content]:
        value = source
        if value is None:
            value = _look_up(name, context)
        if callable(value):
            value = value(context) if argument_count(value) else value()
        return awaited(value) if inspect.isawaitable(value) else rendered(value)

    return Section(name, content, scope="turn", priority=PRIORITIES[name], **options)


def _look_up(name: str, context: object) -> object:
    if isinstance(context, Mapping):
        return context.get(name)
    return getattr(context, name, None)


def _item(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {item}" for key, item in value.items())
    if type(value).__str__ is object.__str__ and type(value).__repr__ is object.__repr__:
        # Such an object prints its address, which says nothing and differs in every process.
        raise TypeError(f"a {type(value).__name__} has no text form; give the section a function that returns text")
    return str(value)


def _listed(value: object, item: Callable[[Any], str] = _item) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return "\n".join(f"{key}: {_item(entry)}" for key, entry in value.items())
    if not isinstance(value, list | tuple | Set):
        raise TypeError(f"expected text, a list or a mapping, not {type(value).__name__}; pass the section a function")
    rows = [f"- {item(entry)}" for entry in value]
    if isinstance(value, Set):
        rows.sort()
    return "\n".join(rows)


def _clipped(text: str, max_lines: int | None = None) -> str:
    text = text.rstrip()
    lines = text.split("\n")[:max_lines]
    kept = "\n".join(lines)[:MAX_CHARACTERS]
    left_out = len(text) - len(kept)
    return f"{kept}\n[{left_out} more characters are left out.]" if left_out else kept


def _retrieved(heading: str) -> Callable[[object], str]:
    return lambda value: f"{heading}\n{_clipped(_listed(value))}"


def _mode(mode: object) -> str:
    name = _listed(getattr(mode, "value", mode))  # an Enum gives its value
    return f"Permission mode: {name}. {PERMISSION_MODES[name]}" if name in PERMISSION_MODES else name


def _servers(servers: object) -> Content:
    if not isinstance(servers, Mapping):
        raise TypeError(f"expected a mapping of server names to instructions, not {type(servers).__name__}")
    return {name: _clipped(_listed(servers[name])) for name in sorted(servers) if servers[name]} or None


def _todo_item(item: object) -> str:
    if isinstance(item, Mapping) and "content" in item:
        status = item.get("status", "pending")
        checkbox = _CHECKBOXES.get(status, f"[{status}]")
        return f"{checkbox} {item['content']}"
    return _item(item)


def _tokens_left(tokens: int) -> str:
    left = max(0, int(tokens))
    step = 10 ** max(0, len(str(left)) - 2)
    rounded = left - left % step
    return f"About {rounded:,} tokens are left for this task."
