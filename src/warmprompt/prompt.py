"""A prompt: sections in their order, shared by any number of conversations, threads and tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any

from .assembly.budget import Budget
from .assembly.definition import PromptDefinition, checked_sections
from .assembly.evaluation import Evaluation, SharedValues
from .assembly.order import arrange
from .assembly.split import BOUNDARY
from .cache.blocks import TokenCounter
from .conversation.conversation import Conversation
from .conversation.live import LiveState
from .conversation.setup import Options, Setup
from .conversation.state.dump import load
from .errors import PromptError
from .events import Event, logger
from .habits.table import Habits
from .plain import Json
from .profiles import Api, Profile, Route, overrides_of
from .section import Precedence, Section
from .sync import run_now
from .wording import Wording

DEFAULT_BUDGET = 0.25


class Prompt:
    """The sections of a system prompt, ordered by zone, priority and name.

    Args:
        sections: Sections, or one string, which is split at `boundary` into a global and a conversation section.
        budget: Tokens for the sections' current values, or up to 1 a share of the model's window.
        tokenizer: Returns a text's token count, or its tokens. Without one, tokens are estimated.
        strict: Raise on a request that breaks a provider's rule, and warn of snapshots that have drifted.
        boundary: The marker between the static and the dynamic part of a plain system prompt. It is never sent.
        precedence: Which source of the prompt won, for the layout to show.
    """

    def __init__(
        self,
        sections: Iterable[Section] | str = (),
        *,
        budget: float | None = None,
        tokenizer: Callable[[str], int | Sequence[Any]] | None = None,
        strict: bool = False,
        boundary: str = BOUNDARY,
        precedence: Precedence | None = None,
    ) -> None:
        if budget is not None and not (isinstance(budget, int | float) and budget > 0):
            raise PromptError(f"budget={budget!r} must be a number of tokens, or a share of the window of up to 1.")
        if not boundary:
            raise PromptError("boundary must not be empty.")
        if tokenizer is not None and not callable(tokenizer):
            raise PromptError(f"tokenizer={tokenizer!r} must be a function from text to its tokens or their count.")
        listed = checked_sections(_split(sections, boundary) if isinstance(sections, str) else sections)
        count = None if tokenizer is None else _counting(tokenizer)
        self.definition = PromptDefinition(
            placed=arrange(listed),
            budget=budget or DEFAULT_BUDGET,
            tokenizer=count,
            strict=strict,
            boundary=boundary,
            precedence=precedence,
            shared=SharedValues(),
        )
        self._habits = Habits()

    @property
    def sections(self) -> tuple[Section, ...]:
        """The sections, in the order in which they are sent."""
        return self.definition.sections

    @property
    def precedence(self) -> Precedence | None:
        """Which source of a `coding_agent` prompt won, and what it displaced."""
        return self.definition.precedence

    def with_sections(self, *sections: Section) -> Prompt:
        """A copy with these sections too. One that has the name of an existing section replaces it."""
        return self._of(self.definition.with_sections(sections))

    def without(self, *names: str) -> Prompt:
        """A copy without the named sections."""
        for name in names:
            self.definition.section(name)
        return self._of(self.definition.with_only([section for section in self.sections if section.name not in names]))

    def render(self, context: Any = None) -> str:
        """The current text of every section as one plain string, untrusted sections included.

        A budget counts only if it is in tokens, since there is no model to take a share of.
        """
        definition = self.definition
        evaluation = Evaluation(definition, context, (), {}, can_wait=False)
        passages, events = definition.passages(run_now(evaluation.values({}, refresh=False))), list[Event]()
        if definition.budget > 1:
            counter = TokenCounter(tokenizer=definition.tokenizer)
            passages, _, events = Budget(int(definition.budget), definition.by_name, counter, Wording()).fit(
                passages, {}
            )
        for event in [*evaluation.events, *events]:
            logger.warning(event.message)
        return "\n\n".join(
            passage._replace(tagged=":" in passage.name or not passage.trusted).shown(Wording()) for passage in passages
        )

    def start(
        self,
        *,
        api: Api,
        context: Any = None,
        route: Route = "direct",
        profile: Profile | Mapping[str, Any] | None = None,
        ttl: str = "auto",
        keepalive: bool = False,
        keep_results: int | None = None,
        log: Callable[[Json], object] | None = None,
    ) -> Conversation:
        """Begin a conversation.

        Args:
            api: The format of the requests.
            context: What the sections' functions are called with. It is never dumped.
            route: Who serves the model: its maker (`direct`), a `gateway`, or you (`self-hosted`).
            profile: Facts about the model, in place of the built-in ones: a whole `Profile`, or some of its fields.
            ttl: `auto`, or a fixed lifetime such as `5m` or `1h`.
            keepalive: Plan pings for `keepalives()`, and count on their being sent.
            keep_results: Clear tool results that are older than this many model turns, in bulk, when that pays.
            log: Gets a record of each recorded call; see `RequestLog`.
        """
        options = Options(
            api=api,
            route=route,
            overrides=overrides_of(profile),
            ttl=ttl,
            keepalive=keepalive,
            keep_results=keep_results,
        )
        return Conversation(
            Setup(definition=self.definition, options=options, habits=self._habits, context=context, log=log),
            LiveState(),
        )

    def resume(
        self, state: Mapping[str, Any], *, context: Any = None, log: Callable[[Json], object] | None = None
    ) -> Conversation:
        """Go on with a dumped conversation. Where this prompt differs from the dumped one, the model gets notes."""
        options, loaded = load(state, self._habits)
        setup = Setup(definition=self.definition, options=options, habits=self._habits, context=context, log=log)
        return Conversation(setup, LiveState(loaded))

    def __repr__(self) -> str:
        return f"Prompt({', '.join(section.name for section in self.sections)})"

    def _of(self, definition: PromptDefinition) -> Prompt:
        prompt = copy(self)
        prompt.definition = definition
        return prompt


def _split(text: str, boundary: str) -> list[Section]:
    static, found, dynamic = text.partition(boundary)
    if not found:
        return [Section("prompt", text)]
    return [
        Section("static", static.strip(), scope="global"),
        Section("dynamic", dynamic.replace(boundary, "").strip()),
    ]


def _counting(tokenizer: Callable[[str], int | Sequence[Any]]) -> Callable[[str], int]:
    def count(text: str) -> int:
        result = tokenizer(text)
        return result if isinstance(result, int) else len(result)

    return count
