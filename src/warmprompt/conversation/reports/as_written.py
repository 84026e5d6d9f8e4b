"""What the caller's own request would have cost, by the same model of the cache as ours."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain as flatten
from operator import attrgetter
from typing import NamedTuple

from ...cache.blocks import Block, Chain
from ...cache.causes import Cause, Comparison, miss_cause
from ...cache.rows import Row, row_of
from ...cache.simulate import Cache, Entry, Outcome, stored_without_markers
from ...habits.table import Recent
from ...plain import common_length
from ...profiles import Profile
from ...usage import Usage
from ..content.tools import tool_blocks
from ..stages.finish import Prepared

_CHUNK = 2000  # characters in which a prefix cache is taken to match a system prompt
_CAUSES: dict[str, Cause] = {
    "model": "model_changed",
    "settings": "settings_changed",
    "tools": "tools_changed",
    "system": "system_changed",
}


class AsWritten(NamedTuple):
    """The caller's request, served."""

    chain: Chain
    profile: Profile
    outcome: Outcome
    entries: dict[int, Entry]  #: Those that it reads, renews or writes.
    cause: Cause | None
    system: tuple[tuple[str, ...], list[Block]]  #: The texts of the sections, and their blocks.


def serve_as_written(
    prepared: Prepared, own: Mapping[int, Entry], shared: Recent[Entry], previous: AsWritten | None
) -> AsWritten:
    """Serve the request as it would have gone without us: the sections as a plain head, and its own markers."""
    request, profile = prepared.request, prepared.request.profile
    texts = tuple(passage.text for passage in prepared.values.passages)
    sections = (
        previous.system
        if previous and previous.system[0] == texts
        else (texts, [Block("system", "text", text) for text in texts])
    )
    system = [*sections[1], *(block for message in request.system.messages for block in message.blocks)]
    if profile.cache == "prefix":
        system = [chunk for block in system for chunk in _in_chunks(block)]
    messages = flatten.from_iterable(map(attrgetter("blocks"), request.messages))
    row = row_of(request.settings, tool_blocks(request.wire, request.toolset.given_texts), system, messages)
    chain = Chain(row.blocks, request.counter, previous.chain if previous else None)
    marks, is_automatic = _marks(prepared, row, chain)
    known = {key: entry for key in filter(shared.holds, chain.keys) if (entry := shared.get(key))}
    cache = Cache({**own, **known})
    outcome = cache.serve(chain, marks, profile, request.now, automatic=is_automatic, scale=prepared.prediction.scale)
    keys = (chain.keys[at] for at in (outcome.hit, *marks) if at >= 0)
    entries = {key: cache.entries[key] for key in keys if key in cache.entries}
    cause = _cause(prepared, chain, outcome, previous) if prepared.observed.is_follow_up else None
    return AsWritten(chain, profile, outcome, entries, cause, sections)


def with_unchanged_start(laid_out: Usage, prepared: Prepared, as_written: Usage, scale: float) -> Usage:
    """Count as read what a prefix cache finds of a new head: it reads up to the change, as it would without us."""
    update, earlier = prepared.update, prepared.observed.earlier
    is_arranged_alike = earlier is not None and earlier.arrangement == update.arrangement
    if prepared.request.profile.cache != "prefix" or update.keeps_head or not is_arranged_alike:
        return laid_out
    head_tokens = round(prepared.rendered.chain.tokens(prepared.rendered.row.messages.start - 1) * scale)
    read = min(as_written.read or 0, head_tokens, laid_out.total)
    return laid_out if read <= (laid_out.read or 0) else Usage(read=read, uncached=laid_out.total - read)


def _in_chunks(block: Block) -> Iterator[Block]:
    if len(block.text) <= _CHUNK:
        yield block
    for start in range(0, len(block.text), _CHUNK) if len(block.text) > _CHUNK else ():
        yield Block(block.role, block.kind, block.text[start : start + _CHUNK], part=block.part + start)


def _marks(prepared: Prepared, row: Row, chain: Chain) -> tuple[dict[int, str], bool]:
    """Where the request stores, and whether the provider finds an entry without a marker near it."""
    request, profile = prepared.request, prepared.request.profile
    if profile.cache in ("prefix", "units"):
        return stored_without_markers(row.system, chain, profile), True
    marks, automatic = chain.own_markers(), request.parts.automatic_under(profile)
    if request.toolset.marker and row.tools:
        marks[row.tools[-1]] = request.toolset.marker
    last = len(chain.blocks) - 1 if profile.cache == "exact" else chain.markable_up_to(len(chain.blocks) - 1)
    if automatic and last is not None:
        marks.setdefault(last, automatic)
    return marks, bool(automatic) and profile.cache == "exact"


def _cause(prepared: Prepared, chain: Chain, outcome: Outcome, previous: AsWritten | None) -> Cause | None:
    changed: Cause | None = None
    only_newest_turn = expired = False
    if previous and previous.entries:
        at = common_length(previous.chain.keys, chain.keys)
        if at <= max([previous.outcome.hit, *previous.outcome.writes]):
            block = previous.chain.blocks[at]
            changed = _CAUSES.get(block.kind if block.role == "settings" else block.role, "messages_changed")
            only_newest_turn = all(each.role == "user" for each in previous.chain.blocks[at:])
            expired = any(entry.expires < prepared.request.now for entry in previous.entries.values())
    comparison = Comparison(
        cache=prepared.request.profile.cache,
        changed=changed,
        only_newest_turn_dropped=only_newest_turn,
        expired=expired,
        served=outcome.cause,
    )
    return miss_cause(comparison)
