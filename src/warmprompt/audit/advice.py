"""What each kind of miss is called, and how to mend it."""

from __future__ import annotations

from ..cache.causes import Cause
from .causes import REBUILT, UNMARKED_BRANCH
from .differences import Pattern
from .results import Miss

_CAUSES: dict[Cause, tuple[str, str]] = {
    "model_changed": (
        "The model changed",
        "Each model has its own cache. Keep one model for a conversation, and give other work to a sub-agent.",
    ),
    "tools_changed": (
        "The tools changed",
        "Tools come first, so all that follows is lost. Declare every tool from the start, with fixed text, "
        "or defer the rare ones.",
    ),
    "system_changed": (
        "The system prompt changed",
        "Keep the system prompt as first sent, and say what changed after the newest message. "
        "warmprompt.wrap(client) does so.",
    ),
    "messages_changed": (
        "The history was edited",
        "Only append. If old messages must shrink, edit many at once and seldom, and keep the result fixed.",
    ),
    "settings_changed": (
        "An option changed",
        "The cache depends on this option. Keep it the same for the whole conversation.",
    ),
    "expired": (
        "The cache expired",
        "Use a longer lifetime where the model has one, or send keep-alives during pauses.",
    ),
    "below_minimum": (
        "The prompt is too short to be cached",
        "Put the marker later, if more of the prompt repeats. A short prompt needs no mending.",
    ),
    "no_breakpoint": (
        "No cache marker covers the repeated text",
        "Put a marker on the last block of every request, and one at the end of the system prompt.",
    ),
    "beyond_lookback": (
        "No marker is near enough to the stored prefix",
        "A marker finds only entries shortly before it. Also mark the block that the previous request marked last.",
    ),
    "concurrent": (
        "Requests raced to write the same prefix",
        "An entry can be read once the first response has begun. Send one request, then the rest.",
    ),
    "provider": (
        "The provider missed an unchanged prefix",
        "The requests show no fault. Check for a change of key, region or beta headers, and for a gateway that "
        "reroutes or rewrites.",
    ),
}
_PATTERNS: dict[Pattern, tuple[str, str]] = {
    "timestamp": (
        "A timestamp changed",
        "Move it after the newest message, or fix its value for the whole conversation.",
    ),
    "id": ("An id changed", "Keep ids out of the prefix: move this one after the newest message, or into metadata."),
    "tool_order": ("The tools were reordered", "Sort the tools by name before sending them."),
    "key_order": (
        "JSON keys were reordered",
        "The model sees keys in the order sent. Serialise with sorted keys, or store the JSON as text.",
    ),
    "whitespace": ("Only white space changed", "Send the text exactly as before: do not trim or reformat it."),
    "reminder": (
        "A reminder was sent once and not replayed",
        "Keep it in the history as the model saw it, or put it after the last cache marker.",
    ),
    "dropped": ("Part of the history was dropped", _CAUSES["messages_changed"][1]),
    "shortened": ("An old tool result was shortened", _CAUSES["messages_changed"][1]),
}
_BY_DETAIL = {
    UNMARKED_BRANCH: "Also put a marker on the last block that these requests have in common.",
    REBUILT: "The head takes new values when the history is edited or compacted, when a section with "
    'delivery="rewrite" changes, when notes pile up, and when the state is lost. Look for which it was.',
}
_ACROSS_CONVERSATIONS: dict[Cause, str] = {
    "no_breakpoint": "End a block where the text that conversations have in common ends, and put a marker on it.",
    "system_changed": "Put the text that conversations have in common first, in a block of its own, with a marker "
    "where the model takes one.",
}


def advice(miss: Miss, *, across_conversations: bool) -> tuple[str, str]:
    """A title, which is the same for misses that belong together, and a fix."""
    found = miss.difference
    title, fix = _PATTERNS[found.pattern] if found and found.pattern else _CAUSES[miss.cause]
    if across_conversations:
        title = f"{title} between conversations"
        fix = fix if found and found.pattern else _ACROSS_CONVERSATIONS.get(miss.cause, fix)
    fix = _BY_DETAIL.get(miss.detail, fix)
    if found and found.place not in ("model", "system prompt", "tool list"):
        return f"{title}: {found.place.removeprefix('system prompt, ') if not found.pattern else found.place}", fix
    return f"{title}: system prompt" if found and found.pattern and found.place == "system prompt" else title, fix
