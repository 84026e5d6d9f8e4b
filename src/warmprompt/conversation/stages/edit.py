"""Stage 6: edit the history: write in the notes, clear old results, and remove thinking that would be refused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress, count
from operator import attrgetter, is_not

from ...cache.blocks import Block
from ...events import Event
from ...plain import short_digest
from ...wire.history_modes import InConversation, InThread
from ..content.annotate import Addition, Annotated, Annotator
from ..content.clearing import Clearing, cleared, next_clearing
from ..content.head import RenderedHead, render_head
from ..content.history import Message, holds, indexes_with, reply_start
from ..content.notes import Change, joined
from ..content.thinking import CheckedThinking, NewThinking, ThinkingRules, check_thinking, head_key, signatures_in
from ..content.tools import deferred_tools, tool_blocks
from ..setup import Setup
from ..state.branches import PREFIX_OF_BRANCH, Digests, Receipt, SentRequest
from ..state.state import State, WorkCache
from .match.result import Match
from .observe import Observation
from .parse import ParsedRequest
from .update.result import Update

_NOT_CLEARED = "Tool results are not cleared: that would spoil thinking, and the server cannot do it for this request."


@dataclass(frozen=True, kw_only=True)
class EditedHistory:
    """The messages as they are sent, and the prefix that they follow."""

    head: RenderedHead
    messages: Sequence[Message]
    annotated: dict[int, Annotated]
    thinking: CheckedThinking
    digests: Digests
    sent: tuple[SentRequest, ...]  #: The requests whose notes stay, and this one.
    clearing: Clearing
    clears_on_server: bool
    spoils_cache: bool  #: It removes thinking, or clears results, that the last request had.
    events: tuple[Event, ...]


def edit_history(
    request: ParsedRequest,
    match: Match,
    observed: Observation,
    update: Update,
    *,
    setup: Setup,
    state: State,
    work: WorkCache,
) -> EditedHistory:
    """Make the messages to send from the caller's, which are not changed."""
    head = _rendered_head(request, update, work)
    digests = _digests(request, match, update, head)
    earlier = _without_last_latest(update.earlier, drops_tool_changes=update.tools.replaces_head)
    annotator = Annotator(request.wire, request.profile, update.head, work.annotated)
    has_lead = request.is_inline and not (earlier and earlier[0].lapsed is not None)
    messages = annotator.annotated(
        request.messages, _additions(request, update, earlier), update.head.lead if has_lead else ""
    )

    events: list[Event] = []
    clearing, on_server = _clearing(request, match, observed, update, setup, events)
    # Our own clearing changes the prefix that thinking is checked against. The server's does not, so it comes after.
    if clearing.until and not on_server:
        messages = _with_cleared(messages, request, clearing, on_server=False)
    evidence = _ThinkingEvidence(
        request=request,
        match=match,
        update=update,
        head=head,
        messages=messages,
        digests=digests,
        setup=setup,
        state=state,
    )
    thinking = check_thinking(messages, evidence.rules(), work.thinking)
    messages = thinking.messages
    if clearing.until and on_server:
        messages = _with_cleared(messages, request, clearing, on_server=True)
    if request.profile.clear_at:
        messages = _without_expired_text(messages)
    if thinking.removed:
        blocks = (
            "1 thinking block was" if len(thinking.removed) == 1 else f"{len(thinking.removed)} thinking blocks were"
        )
        events.append(Event("thinking", f"{blocks} removed, because the prefix under which the model thought is gone."))

    this = _this_request(request, match, update, earlier, thinking)
    return EditedHistory(
        head=head,
        messages=messages,
        annotated=annotator.made,
        thinking=thinking,
        digests=digests,
        sent=(*earlier, this),
        clearing=clearing,
        clears_on_server=on_server,
        spoils_cache=bool(thinking.removed) or any(event.kind == "cleared" for event in events),
        events=tuple(events),
    )


def _rendered_head(request: ParsedRequest, update: Update, work: WorkCache) -> RenderedHead:
    if update.head_is_held:
        own = request.system.messages if update.sends_instructions else ()
        origins = [None for message in own for _ in message.blocks]
        return RenderedHead(update.head, request.system, style=(), messages=own, origins=origins, is_callers=False)
    head = update.head
    if not request.is_inline and head.is_held:  # a summary has replaced it, so it goes in the API's own field
        head = replace(head, among_messages=False, shape=None, blocks=tuple(each for each in head.blocks if each.text))
    return render_head(head, request.system, request.wire, request.profile, work.head)


def _digests(request: ParsedRequest, match: Match, update: Update, head: RenderedHead) -> Digests:
    def of(blocks: Sequence[Block]) -> int:
        return _digest_of(tuple(map(attrgetter("digest"), blocks)))

    system = [block for message in head.messages for block in message.blocks]
    return Digests(
        model=request.model_digest,
        tools=of(tool_blocks(request.wire, update.tools.declared)),
        settings=of(request.settings[1:]),
        system=match.branch.digests.system if match.branch and update.head_is_held else of(system),
        before_tools=of([request.settings.before_tools]),
        before_system=of([request.settings.before_system]),
    )


@lru_cache(maxsize=256)
def _digest_of(digests: tuple[int, ...]) -> int:
    return short_digest(" ".join(map(str, digests)))


def _without_last_latest(earlier: tuple[SentRequest, ...], *, drops_tool_changes: bool) -> tuple[SentRequest, ...]:
    """Forget the last request's latest-only text, unless it must stay, and if asked every change of tools."""
    if earlier and earlier[-1].latest and not earlier[-1].stays:
        earlier = (*earlier[:-1], replace(earlier[-1], latest=()))
    if drops_tool_changes and any(each.tools for each in earlier):
        return tuple(replace(each, tools=None) for each in earlier)
    return earlier


def _additions(request: ParsedRequest, update: Update, earlier: Sequence[SentRequest]) -> list[Addition]:
    """All to write into the history. If the head does not explain notes, the first note in view does."""
    additions: list[Addition] = []
    is_explained = head_explains = bool(update.head.explains)
    for sent in earlier:
        if sent.note or sent.tools or sent.turn_scoped:
            explains = bool(sent.note) and not is_explained
            additions.append(Addition(sent.message_count, sent.note, (), sent.turn_scoped, sent.tools, explains))
            is_explained |= explains
        if sent.stays:
            additions.append(Addition(sent.latest_after, latest=sent.latest))
        if not head_explains and sent.hides_earlier:
            is_explained = False
    if not request.is_inline:  # the server has those
        additions = []
    if update.note or update.tools.change or update.turn_scoped:
        explains = bool(update.note) and not is_explained
        additions.append(
            Addition(request.reply_index, update.note, (), update.turn_scoped, update.tools.change, explains)
        )
    if update.latest:
        additions.append(Addition(update.latest_after, latest=update.latest))
    return additions


def _clearing(
    request: ParsedRequest, match: Match, observed: Observation, update: Update, setup: Setup, events: list[Event]
) -> tuple[Clearing, bool]:
    """How far results are cleared, and whether by the server, which keeps thinking valid."""
    keep, earlier = setup.options.keep_results, observed.earlier
    if keep is None or not request.is_inline:
        return Clearing(), False
    binds = request.profile.binds_thinking
    on_server = binds and setup.options.route == "direct" and request.wire.can_clear_on_server(request.body)
    before = Clearing(earlier.cleared, earlier.clearing_debt) if earlier else Clearing()
    if earlier and (not observed.is_follow_up or request.parts.repeats):
        return before, on_server
    if binds and not on_server and indexes_with(request.messages, "has_thinking"):
        events.append(Event("cleared", _NOT_CLEARED))
        return before, False
    is_warm = (
        earlier
        and not match.expired
        and observed.trace.shared >= before.until
        and earlier.head_digest == update.head.digest
    )
    clearing = next_clearing(
        request.messages[: request.reply_index], before if is_warm else None, keep, request.profile, request.counter
    )
    if holds(request.messages[before.until : clearing.until], "result"):
        events.append(Event("cleared", f"The tool results in the first {clearing.until} messages were cleared."))
    return clearing, on_server


def _with_cleared(
    messages: list[Message], request: ParsedRequest, clearing: Clearing, *, on_server: bool
) -> list[Message]:
    # Notes add messages, but never replies.
    replies = sum(message.role == "assistant" for message in request.messages[: clearing.until])
    result = list(messages)
    for index, message in enumerate(messages):
        if message.role != "assistant":
            result[index] = cleared(message, request.wire, on_server=on_server)
        elif (replies := replies - 1) < 0:
            break
    return result


def _without_expired_text(messages: Sequence[Message]) -> list[Message]:
    """A message for one turn is sent for good, but once a user turn follows, it is no part of the prompt."""
    last_user = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    return [
        message.derived("expired", lambda _: Message(_.role, _.payload, []))
        if index < last_user and message.payload.get("clear_at") == "next_user_message"
        else message
        for index, message in enumerate(messages)
    ]


def _this_request(
    request: ParsedRequest, match: Match, update: Update, earlier: Sequence[SentRequest], thinking: CheckedThinking
) -> SentRequest:
    """What to remember of this request. A retry that sends the same keeps its attempt's record, and so its receipt."""

    def tokens(note: Sequence[Change]) -> int:
        return request.counter.text(joined(note, update.head.wording)) if note else 0

    message_count, last_message = request.reply_index, 0
    if isinstance(request.mode, InThread):  # as in a replay: the reply before it is one message
        message_count += (earlier[-1].message_count if earlier else 0) + 1
        last_message = request.messages[request.reply_index - 1].digest % 2**32 if request.reply_index else 0
    elif not request.is_inline:  # beyond every history that a caller could send
        message_count = max(message_count, earlier[-1].message_count if earlier else 0) + 1
    inherited = frozenset() if update.earlier else match.omitted_thinking
    omitted = (thinking.rules.omitted - match.omitted_thinking) | thinking.removed | inherited
    prefix, last_thinking = thinking.positions[-1]
    this = SentRequest(
        message_count=message_count,
        prefix=prefix if request.is_inline else PREFIX_OF_BRANCH,
        last_thinking=last_thinking,
        removed_thinking=tuple(sorted(omitted)),
        note=update.note,
        turn_scoped=update.turn_scoped,
        tools=update.tools.change,
        latest=update.latest,
        latest_after=update.latest_after,
        note_tokens=tokens([change for change in update.note if change.passage.delivery != "append"]),
        appended_tokens=tokens([change for change in update.note if change.passage.delivery == "append"]),
        last_message=last_message,
        follows_edited_reply=match.has_other_reply,
        receipt=Receipt(
            stored=request.mode.stored,
            handles=(short_digest(request.mode.id),) if isinstance(request.mode, InConversation) else (),
        ),
    )
    attempt = match.unanswered if update.keeps_head else None
    if attempt and attempt == this and attempt.latest == this.latest and not attempt.receipt.refused:
        return attempt
    return this


@dataclass(frozen=True, kw_only=True)
class _ThinkingEvidence:
    """Gives `check_thinking` its rules, and answers its questions about blocks that are seen for the first time.

    Such a block has no binding yet. It is valid if one of our requests got it as a reply, and all before it is sent
    as in that request. If none did, it is foreign: it was made without us, under the request as the caller wrote it.
    """

    request: ParsedRequest
    match: Match
    update: Update
    head: RenderedHead
    messages: Sequence[Message]
    digests: Digests
    setup: Setup
    state: State

    def rules(self) -> ThinkingRules:
        """Return all that `check_thinking` needs to know of this request."""
        request, declared = self.request, self.update.tools.declared
        blocks = list(tool_blocks(request.wire, declared))
        for message in self.head.messages:
            # Blocks that are sent as one string are one block to a model that checks.
            is_joined = len(message.blocks) > 1 and isinstance(message.payload.get(request.wire.content_key), str)
            blocks += request.wire.blocks(message.payload) if is_joined else message.blocks
        return ThinkingRules(
            wire=request.wire,
            head_key=head_key(blocks),
            deferred_tools=deferred_tools(request.wire, declared),
            binds=request.profile.binds_thinking and request.is_inline,
            omitted=self._omitted(),
            bindings=self.state.bindings,
            summaries=self.state.summaries,
            judge=self._is_valid,
            keeps_foreign=self._keeps_foreign,
        )

    def _omitted(self) -> frozenset[int]:
        """The blocks that stay out in any case: an earlier request left them out, or the provider refused them."""
        request, match, refused = self.request, self.match, self.setup.habits.refused_thinking
        omitted: frozenset[int] = frozenset()
        if request.profile.binds_thinking or request.parts.repeats:
            omitted = match.omitted_thinking
        if match.unanswered and request.parts.repeats:
            omitted |= frozenset(match.unanswered.removed_thinking)
        if refused:
            messages = (request.messages[index] for index in indexes_with(request.messages, "has_thinking"))
            omitted |= {each for message in messages for each in signatures_in(message) if refused.holds(each)}
        return omitted

    def _is_valid(self, place: NewThinking) -> bool | None:
        """Whether a block has the prefix of the request that it answers, or None if it answers none of ours."""
        history, match = self.request.messages, self.match
        # Notes add messages, so the index in the caller's history may be another.
        index = next(at for at in range(len(history) - 1, -1, -1) if history[at] is self.messages[place.message])
        start = reply_start(history, index)
        sent = next((each for each in reversed(match.answered) if each.message_count <= index), None)
        if sent is None or sent.message_count < start or not self._may_be_reply_to(sent, place.signature):
            return None
        if sent.prefix == PREFIX_OF_BRANCH:
            return self._has_prefix_of_branch(sent, index)
        may_precede = (0, sent.last_thinking, self._previous_in_reply(index, start))  # 0 is no thinking at all
        return sent.prefix in place.prefixes and place.previous in may_precede

    def _previous_in_reply(self, index: int, start: int) -> int:
        """The last thinking block in the same reply's earlier messages, or 0."""
        earlier = [each for message in self.request.messages[start:index] for each in signatures_in(message)]
        return earlier[-1] if earlier else 0

    def _may_be_reply_to(self, sent: SentRequest, signature: int) -> bool:
        """Whether a block may be from this request's reply: it was recorded so, or nothing speaks against it."""
        receipt, edited, history = sent.receipt, self.match.edited, self.request.messages
        if signature in receipt.signatures:
            return True
        if edited is not None and {each.role for each in history[sent.message_count : edited + 1]} == {"assistant"}:
            return False  # its reply was edited, or a later one has moved into its place
        if self.setup.options.needs_record:  # the block may be from another worker's attempt
            return False
        if receipt.signatures or receipt.replies or receipt.unanswered:
            return False
        # Nothing is known of its reply, unless another block has been taken for that.
        return all(binding.prefix != sent.prefix for binding in self.state.bindings.values())

    def _has_prefix_of_branch(self, sent: SentRequest, index: int) -> bool:
        """Whether all that precedes a reply is sent as its branch sent it."""
        branch, update = self.match.branch, self.update
        if not branch or not update.keeps_head or not any(each.receipt is sent.receipt for each in update.earlier):
            return False
        escaped = update.head.wording.escaped
        user_texts = (
            block.text
            for each in self.request.messages[:index]
            if each.has_tag
            for block in each.blocks
            if block.kind == "text"
        )
        if branch.head.shape is None and any(escaped(text) != text for text in user_texts):
            return False  # the release that wrote this head escaped nothing
        return (branch.digests.tools, branch.digests.system) == (self.digests.tools, self.digests.system)

    def _keeps_foreign(self, index: int) -> bool:
        """Whether a foreign block in this message stays. It does if all up to it is sent as the caller wrote it."""
        if self.setup.identity == "object" and self.state.branches:
            return False  # it may be ours after all, and no retry stands behind a wrong guess
        given = self.request.messages
        first_change = next(compress(count(), map(is_not, self.messages, given)), len(given))
        return (
            self.head.is_callers and self.update.tools.declared == self.request.toolset.texts and index < first_change
        )
