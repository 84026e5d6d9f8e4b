"""What each kind of miss is called, and how to mend it.

Markers, lifetimes and `wrap` can raise a bill as well as lower it, so they are advised only where the replay shows a
saving. The user of a coding agent cannot change its requests, and gets other advice than the author of an application.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..cache.causes import TITLES
from . import variants
from .differences import Pattern
from .readers import claude_code, pi
from .results import AuditCause, Cost, Finding, Miss, Row, Situation, added
from .variants import Replays

_LEAST_COUNTED_SAVING = 0.01  # where the replay rests on reported counts alone
_LEAST_MENDED = 0.25
_TITLES: dict[str, str] = {
    **{str(cause): title for cause, title in TITLES.items()},
    "unknown": "The log does not show why",
    "unread_writes": "Tokens were written to the cache and never read",
}
_EDIT_SELDOM = "Only append. If old messages must shrink, edit many at once and seldom, and keep the result fixed."
_FIXES: dict[AuditCause, str] = {
    "model_changed": "Each model has its own cache. Keep one for a conversation, and give other work to a sub-agent.",
    "tools_changed": "Tools come first, so all that follows is lost. Declare every tool from the start, with fixed "
    "text, or defer the rare ones.",
    "system_changed": "Keep the system prompt as first sent, and say what changed after the newest message.",
    "messages_changed": _EDIT_SELDOM,
    "settings_changed": "The cache depends on this option. Keep it the same for the whole conversation.",
    "expired": "The first request after a long pause pays for its whole prompt again.",
    "below_minimum": "Put the marker later, if more of the prompt repeats. A short prompt needs no mending.",
    "no_breakpoint": "Text is read only up to a marker that an earlier request had on the same text.",
    "beyond_lookback": "A marker finds only entries that end shortly before it.",
    "concurrent": "An entry can be read once the first response has begun. Send one request, then the rest.",
    "provider": "The requests show no fault. Check for a change of key, region or beta headers, and for a gateway that "
    "reroutes or rewrites.",
    "unknown": "A log of the exact requests, such as wrap(client, log=PATH) writes, would show whether they changed.",
    "unread_writes": "A write costs more than plain input, and pays only if a later request reads it in time.",
}
_AGENT_FIXES: dict[AuditCause, str] = {
    "model_changed": "Each model has its own cache. Choose it when a session starts, or just after a compaction.",
    "tools_changed": "Connect MCP servers and plugins before a session's first message. If you changed none, the agent "
    "loaded a tool by itself, which you cannot prevent.",
    "system_changed": "Edit instruction files, and update the agent, between sessions rather than before resuming one.",
    "messages_changed": "The agent pruned or reworded its history. You cannot prevent that.",
    "settings_changed": "Change this setting only when a session starts, or just after a compaction.",
    "expired": "The first call after a long pause pays for the whole conversation again.",
    "unknown": "The transcript does not hold the requests. Either the agent changed its prompt or the provider lost "
    "the entry, and nothing shows that you could have prevented it.",
}
_UP_TO_THE_AGENT = "This lies with the agent or the provider, and no setting of yours is known to change it."
_PATTERNS: dict[Pattern, tuple[str, str]] = {
    "timestamp": ("A timestamp changed", "Move it after the newest message, or fix its value for the conversation."),
    "id": ("An id changed", "Keep ids out of the prefix: move this one after the newest message, or into metadata."),
    "tool_order": ("The tools were reordered", "Sort the tools by name before sending them."),
    "key_order": (
        "JSON keys were reordered",
        "The model sees keys in the order sent. Serialise with sorted keys, or store the JSON as text.",
    ),
    "whitespace": ("Only white space changed", "Send the text exactly as before: do not trim or reformat it."),
    "reminder": (
        "A reminder was sent once and not replayed",
        "Keep it in the history as the model saw it, or put it last, after every cache marker.",
    ),
    "dropped": ("Part of the history was dropped", _EDIT_SELDOM),
    "shortened": ("An old tool result was shortened", _EDIT_SELDOM),
}
_SITUATION_TITLES: dict[Situation | None, str] = {
    "cleared": "The server cleared old tool results",
    "markers_ignored": "The cache markers had no effect",
    "nothing_cached": "Nothing was written to the cache or read from it",
    "shared_prompt_unread": "A prompt that conversations share was not read",
    "stray_markers": "A cache marker is where the gateway ignores it",
}
_SITUATION_FIXES: dict[Situation | None, str] = {
    "behind_a_change": "Move what changes after the newest message, or fix its value. Until then, no marker can have "
    "the text behind it read.",
    "cleared": "Each clearing writes the rest of the history again. Set clear_at_least, so that it is done seldom.",
    "markers_ignored": "They are well placed, but the usage shows no write and no read. Check whether a gateway strips "
    "cache_control, or leaves the cache counts out.",
    "nothing_cached": "Either no cache markers are sent, or a gateway strips them or hides their counts.",
    "rebuilt": "warmprompt wrote a new head. It does when the history is edited or compacted, when a section with "
    'delivery="rewrite" changes, when notes pile up, and when the state is lost. Look for which it was.',
    "shared_prompt_unread": "Another conversation had sent the same opening. Check that a marker ends it where the "
    "model needs one, and that conversations share their key, region and prompt_cache_key.",
    "stray_markers": "OpenRouter takes cache_control on a content part or at the top level, but not on a message.",
}
_ACROSS_CONVERSATIONS: dict[AuditCause, str] = {
    "no_breakpoint": "What conversations have in common is read only if a block ends there, with a marker on it.",
    "system_changed": "Put the text that conversations have in common first, in a block of its own.",
}


class _Remedy(NamedTuple):
    """A change that a replay can put a price on."""

    variant: str
    advice: str
    subagents: tuple[bool, ...] = (False, True)  #: It reaches the calls that have one of these as `is_subagent`.


class _Saving(NamedTuple):
    cost: Cost
    share: float  #: Of what the same agent's calls cost, or those of no agent.


_WRAP = _Remedy(variants.WARMPROMPT, "Or send the requests through warmprompt.wrap(client)")
_LIFETIMES = [
    _Remedy(variant, f"Give every marker the lifetime {name}") for name, variant in variants.LIFETIMES.items()
]
_PLACEMENTS = [
    _Remedy(variants.MARK_NOTHING, "Send no markers"),
    _Remedy(variants.MARK_SYSTEM, "Mark only the end of the system prompt"),
    _Remedy(variants.MARK_LAST, "Mark the system prompt, the last block, and the block that was last before"),
    _Remedy(variants.MARK_SHARED, "Mark the last block that each request has in common with the one before"),
]
_REMEDIES: dict[AuditCause, list[_Remedy]] = {
    "no_breakpoint": _PLACEMENTS,
    "beyond_lookback": _PLACEMENTS,
    "messages_changed": _PLACEMENTS,
    "unread_writes": [*_PLACEMENTS, *_LIFETIMES],
    "expired": _LIFETIMES,
}
_MENDED_BY_WRAP = (*_REMEDIES, "system_changed", "tools_changed")
_AGENT_LIFETIMES: dict[str | None, list[_Remedy]] = {
    claude_code.NAME: [
        _Remedy(
            variants.LIFETIMES["1h"],
            'Set "promptCacheTtl" to "1h" in its settings, for the main conversation',
            subagents=(False,),
        ),
        _Remedy(variants.LIFETIMES["1h"], 'Set "subagentPromptCacheTtl" to "1h"', subagents=(True,)),
    ],
    pi.NAME: [_Remedy(variants.LIFETIMES["1h"], "Set PI_CACHE_RETENTION=long")],
}


def title_of(miss: Miss, *, across_conversations: bool) -> str:
    """Return a title that is the same for misses that belong together."""
    if miss.situation in _SITUATION_TITLES:
        return _SITUATION_TITLES[miss.situation]
    found = miss.difference
    title = _PATTERNS[found.pattern][0] if found and found.pattern else _TITLES[found.cause if found else miss.cause]
    if miss.situation == "behind_a_change":
        title = f"{title}, ahead of repeated text that no marker covers"
    if across_conversations:
        title = f"{title} between conversations"
    if found is None or found.place in ("model", "tool list"):
        return title
    if found.pattern:
        return f"{title}: {found.place}"
    return title if found.place == "system prompt" else f"{title}: {found.place.removeprefix('system prompt, ')}"


class Adviser:
    """Writes findings' fixes, with the savings that the replays of these rows show."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self._replays: dict[tuple[str | None, bool], Replays] = {}  # by agent, and whether of sub-agents

    def advise(self, finding: Finding) -> None:
        """Give a finding its fix, and its saving if a remedy has one."""
        miss, own = finding.examples[0][1], [self._rows[number - 1] for number in finding.requests]
        remedies = _remedies(finding, miss)
        paying = [remedy for remedy in remedies if self._pays(remedy, own)]
        paying.sort(key=lambda remedy: self._saving(remedy, finding.agent).cost, reverse=True)
        if finding.agent is None:
            del paying[1:]  # the placements and the lifetimes exclude each other
            if finding.cause in _MENDED_BY_WRAP and self._pays(_WRAP, own) and _wrap_mends(finding, own):
                paying.append(_WRAP)

        sentences = [_general_fix(finding, miss)]
        for remedy in paying:
            cost, share = self._saving(remedy, finding.agent)
            whole = f"of {finding.agent}'s whole cost" if finding.agent else "in all"
            sentences.append(f"{remedy.advice}: in a replay, that saves {cost.in_words()} ({share:.0%}) {whole}.")
        if paying:
            finding.saving = self._saving(paying[0], finding.agent).cost
        elif any(remedy.variant in (own[0].replayed or ()) for remedy in remedies):
            what = "no other lifetime" if finding.cause == "expired" else "no simple rule for placing markers"
            sentences.append(f"In a replay, {what} is clearly cheaper.")
        finding.fix = " ".join(sentences)

    def _pays(self, remedy: _Remedy, own: Sequence[Row]) -> bool:
        """Return whether a remedy lowers the cost of a finding's own requests, and the whole bill too."""
        affected = Replays(row for row in own if row.is_subagent in remedy.subagents)
        if affected.saving(remedy.variant).share_of(affected.as_logged) <= 0:
            return False
        is_estimated = own[0].predicted is not None
        least = variants.LEAST_SAVING if is_estimated else _LEAST_COUNTED_SAVING
        return self._saving(remedy, own[0].agent).share >= least

    def _saving(self, remedy: _Remedy, agent: str | None) -> _Saving:
        saved = added(self._replays_of(agent, is_subagent=each).saving(remedy.variant) for each in remedy.subagents)
        whole = added(self._replays_of(agent, is_subagent=each).as_logged for each in (False, True))
        return _Saving(saved, saved.share_of(whole))

    def _replays_of(self, agent: str | None, *, is_subagent: bool) -> Replays:
        if (agent, is_subagent) not in self._replays:
            rows = (row for row in self._rows if row.agent == agent and row.is_subagent == is_subagent)
            self._replays[agent, is_subagent] = Replays(rows)
        return self._replays[agent, is_subagent]


def _wrap_mends(finding: Finding, own: Sequence[Row]) -> bool:
    """Return whether `wrap` wins back a good part of this finding. It changes much, so it may only save elsewhere."""
    return Replays(own).saving(variants.WARMPROMPT).share_of(finding.cost) >= _LEAST_MENDED


def _general_fix(finding: Finding, miss: Miss) -> str:
    if miss.situation == "nothing_cached" or (miss.situation in _SITUATION_FIXES and not finding.agent):
        return _SITUATION_FIXES[miss.situation]
    if finding.agent:
        return _UP_TO_THE_AGENT if finding.across_conversations else _AGENT_FIXES.get(miss.cause, _UP_TO_THE_AGENT)
    if miss.difference and miss.difference.pattern:
        return _PATTERNS[miss.difference.pattern][1]
    if finding.across_conversations and miss.cause in _ACROSS_CONVERSATIONS:
        return _ACROSS_CONVERSATIONS[miss.cause]
    return _FIXES[miss.cause]


def _remedies(finding: Finding, miss: Miss) -> list[_Remedy]:
    if finding.agent is None:
        return [] if miss.situation in ("cleared", "behind_a_change") else _REMEDIES.get(miss.cause, [])
    if miss.cause != "expired":
        return []
    return _AGENT_LIFETIMES.get(finding.agent) or [
        _Remedy(variants.LIFETIMES[name], f"If {finding.agent} lets you choose, take the lifetime {name}")
        for name in ("1h", "12h")
    ]
