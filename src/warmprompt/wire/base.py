"""What every API's module provides, with defaults for APIs whose messages hold a list of typed parts.

No method changes its arguments. Those that take a message get plain data, never an SDK's objects.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

from ..cache.blocks import Block, Kind, Role
from ..cache.rows import Settings
from ..errors import RequestError
from ..plain import Json, compact
from ..profiles import THIRTY_MINUTES, TWELVE_HOURS, Profile
from ..usage import Usage
from .history_modes import HistoryMode, Inline

MARKERS = ("cache_control", "prompt_cache_breakpoint")


@dataclass(frozen=True)
class Parts:
    """A request taken apart. Tools and messages are still the caller's own objects."""

    model: str
    tools: list[Any]
    system: list[Any]  #: The parts of the system prompt.
    messages: list[Any]
    #: The system prompt as the caller divided it. Where it is a field of its own, one message stands for that.
    system_messages: list[Any]
    repeats: bool = False  #: It must repeat an earlier request: it has a token for that one, or asks for its summary.
    automatic: str | None = None  #: The lifetime of a breakpoint that the provider itself would place at the end.
    history: HistoryMode = Inline()  # noqa: RUF009 (it is frozen)
    inherited_ttl: str | None = None  #: Of a marker that names none, where that is not the model's default.
    keeps_implicit: bool = False  #: The caller has OpenAI place its own breakpoint beside the markers.

    @property
    def continues(self) -> str | None:
        """The id of the history that the server puts first, if it does."""
        return None if isinstance(self.history, Inline) else self.history.id

    def automatic_under(self, profile: Profile) -> str | None:
        """OpenAI's implicit breakpoint, known by its lifetime, is not placed by other models behind the same API."""
        is_implicit = self.automatic in (THIRTY_MINUTES.name, TWELVE_HOURS.name)
        return None if is_implicit and profile.cache == "breakpoints" else self.automatic


@dataclass(frozen=True)
class Pass:
    """A call that the server made while it answered, such as a compaction, and that is billed on top of the usage."""

    model: str | None  #: None is the request's own.
    usage: Usage


@dataclass(frozen=True)
class Reply:
    """What a response says about the request that it answers."""

    usage: Usage | None
    id: str | None = None
    signatures: tuple[str, ...] = ()  #: Of its thinking blocks.
    compacted: bool = False  #: The server replaced the history with a summary.
    partial: bool = False  #: It opens a stream, which will report its usage again.
    words: str = ""  #: Its text, or the start of that.
    call_ids: tuple[str, ...] = ()
    #: For each thinking block, as far as that is known: the `bound_digest` of the other blocks before it.
    before_thinking: tuple[tuple[int, ...], ...] = ()
    summary: str | None = None  #: The signature of a summary that was asked for.
    passes: tuple[Pass, ...] = ()


@dataclass(frozen=True)
class ToolChange:
    """Tools that came or went after the head was written."""

    added: tuple[str, ...] = ()  #: Definitions, as JSON text.
    removed: tuple[str, ...] = ()  #: Names.
    restored: tuple[str, ...] = ()  #: Names of tools that were declared before, and removed.

    def definitions(self) -> list[Json]:
        return [json.loads(text) for text in self.added]


class Wire(ABC):
    content_key: ClassVar[str] = "content"
    user_may_follow_system: ClassVar[bool] = True
    prefers_strings: ClassVar[bool] = False  #: Some servers of this API take a message's content only as a string.
    #: Options whose change loses everything, the system prompt onwards, and the messages.
    settings_keys: ClassVar[tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]] = ((), (), ())

    # Reading a request

    @abstractmethod
    def parse(self, request: Mapping[str, Any]) -> Parts: ...

    @abstractmethod
    def role(self, message: Json) -> Role: ...

    @abstractmethod
    def blocks(self, message: Json) -> list[Block]: ...

    @abstractmethod
    def tool_block(self, tool: Json) -> Block: ...

    def settings(self, request: Mapping[str, Any], model: str) -> Settings:
        """The model, and the options that stand before the tools, the system prompt and the messages."""
        first, second, third = (settings_block({key: request.get(key) for key in keys}) for keys in self.settings_keys)
        return Settings(_settings("model", model), first, second, third)

    def text_of(self, part: Json) -> str | None:
        """A part's text, whatever else it holds."""
        return part["text"] if isinstance(part.get("text"), str) else None

    def marker_of(self, part: Json) -> str | None:
        """The lifetime of a system part's marker."""
        return self.blocks(self.message("system", [part]))[0].ttl

    def is_marker(self, part: Json) -> bool:
        """Whether a system part is nothing but a marker for the part before it."""
        return False

    def dump(self, model: Any) -> Any:
        """An SDK's response object as the SDK would send it."""
        exclude = getattr(model, "__api_exclude__", None)
        return model.model_dump(exclude_unset=True, mode="json", by_alias=True, exclude=exclude, warnings=False)

    def repaired(self, message: Json) -> tuple[Json, str | None]:
        """A message that the provider will take, and what was wrong with it, if anything."""
        return message, None

    def violations(self, messages: Sequence[Json], profile: Profile) -> Iterator[str]:
        """What this API would refuse in a run of messages, markers and unanswered calls aside."""
        return iter(())

    def has_reasoning(self, message: Json) -> bool:
        """Whether a reply holds reasoning that is no signed thinking block."""
        return False

    def bound_digest(self, block: Block) -> int:
        """The digest of as much of a block as later thinking is bound to."""
        return block.digest

    def summary_in(self, message: Json) -> str | None:
        """The signature of a summary that the server made on demand, if the message holds one."""
        return None

    def tools_referred_to(self, message: Json) -> list[str]:
        """The deferred tools that this message brings into the prefix."""
        return []

    def awaits_server(self, reply: Sequence[Json]) -> bool:
        """Whether these assistant messages leave a server-side tool running, so that no text may follow."""
        return False

    # Writing one

    def text(self, text: str) -> Json:
        return {"type": "text", "text": text}

    def message(self, role: Role, parts: Sequence[Json]) -> Json:
        return {"role": role, self.content_key: list(parts)}

    def parts(self, message: Json) -> list[Json]:
        content = message.get(self.content_key)
        return ([self.text(content)] if content else []) if isinstance(content, str) else list(content or ())

    def with_parts(self, message: Json, parts: Sequence[Json]) -> Json:
        return {**message, self.content_key: list(parts)}

    def with_lead(self, message: Json, text: str, profile: Profile) -> Json:
        """A user message with text put first."""
        return self.with_parts(message, [self.text(text), *self.parts(message)])

    def with_notes(self, message: Json, user: Sequence[str], system: Sequence[str], profile: Profile) -> list[Json]:
        """The last message of a turn, followed by text in the user's role and then in the system's."""
        messages = [message]
        if user and self.takes_text(message, profile):
            messages = [self.with_parts(message, [*self.parts(message), *map(self.text, user)])]
        elif user:
            messages.append(self.message("user", [*map(self.text, user)]))
        return [*messages, self.message("system", [*map(self.text, system)])] if system else messages

    def takes_text(self, message: Json, profile: Profile) -> bool:
        """Whether a note can join this message, rather than follow it in one of its own."""
        return message.get("role") == "user"

    def without_thinking(self, message: Json) -> Json:
        return message

    @abstractmethod
    def with_results_cleared(self, message: Json, placeholder: str) -> Json:
        """A message with this text in place of each tool result's content."""

    def with_server_clearing(self, prepared: Json, keep: int | None) -> Json:
        """A request that has the server clear all tool results but the newest `keep`. None clears nothing yet."""
        return prepared

    def can_clear_on_server(self, request: Mapping[str, Any]) -> bool:
        return False

    def with_sorted_arguments(self, message: Json) -> Json:
        """A reply with the keys of each tool call's arguments in alphabetical order."""
        return message

    @abstractmethod
    def with_markers(self, message: Json, marks: Mapping[int, str | None]) -> Json:
        """A message with the markers of some parts set to a lifetime, or removed."""

    def tool_with_marker(self, tool: Json, ttl: str | None) -> Json:
        return tool

    def system_message(self, own: Json | None, *, among_messages: bool) -> Json:
        """A message, still without content, for our part of the head. `own` is the caller's first system message."""
        return {"role": "system"}

    def head_belongs_among_messages(self, profile: Profile) -> bool:
        """Whether the system prompt is better sent as a message than in its own field. A server then holds it too."""
        return False

    def is_among_messages(self, system_message: Json) -> bool:
        """Whether a server that keeps a request's messages would keep this one."""
        return False

    def system_parts(self, system: Sequence[Json]) -> list[Json]:
        return [part for message in system for part in self.parts(message)]

    def leaves_head_uncached(self, prepared: Json, profile: Profile) -> bool:
        """Whether the head had to go where this model never caches it."""
        return False

    @abstractmethod
    def assemble(
        self, request: Mapping[str, Any], tools: list[Json], system: list[Json], messages: list[Json], profile: Profile
    ) -> Json:
        """The caller's request with these tools, system messages and messages, and without its top-level marker."""

    def with_text_as_given(self, prepared: Json, request: Mapping[str, Any]) -> Json:
        """A request whose one message is bare text again, if the caller gave it so and nothing was added."""
        return prepared

    def with_automatic_marker(self, prepared: Json) -> Json:
        """A request on which the provider itself places a breakpoint at the end, where a block takes no marker."""
        return prepared

    def ping(self, prepared: Json, profile: Profile) -> Json | None:
        """A request that reads the same prefix and generates next to nothing, if the API has one."""
        return None

    # Tools that come and go

    def can_change_tools(self, request: Mapping[str, Any], change: ToolChange, profile: Profile) -> bool:
        """Whether this change can be made without touching the tool list in the head."""
        return False

    def tool_messages(self, change: ToolChange) -> list[Json]:
        return []

    def restricted(self, prepared: Json, allowed: Sequence[Json]) -> Json:
        """A request that declares more tools than the model may now call."""
        return prepared

    # Reading a response

    @abstractmethod
    def usage(self, usage: Mapping[str, Any]) -> Usage | None:
        """The provider's usage object as disjoint counts, or None if it holds no input count."""

    def raw_usage(self, response: Any) -> Any:
        return field(response, "usage")

    def reply(self, response: Any) -> Reply:
        usage = self.raw_usage(response)
        return Reply(self.usage(self.mapping(usage)) if usage else None, field(response, "id"))

    def mapping(self, value: Any) -> Mapping[str, Any]:
        return (
            value if isinstance(value, Mapping) else self.dump(value) if hasattr(value, "model_dump") else vars(value)
        )


def given(value: object) -> bool:
    """False for None and for the SDKs' own marks of an omitted argument."""
    return value is not None and type(value).__name__ not in ("Omit", "NotGiven")


def settings_block(options: Mapping[str, Any]) -> Block:
    chosen = {key: value for key, value in options.items() if given(value)}
    return _settings("settings", compact(chosen) if chosen else "{}")


@lru_cache(maxsize=256)
def _settings(kind: Kind, text: str) -> Block:
    return Block("settings", kind, text)


def field(value: Any, *path: str) -> Any:
    """A nested field of a dict or of an SDK's object, or None."""
    for name in path:
        if value is None:
            break
        value = value.get(name) if type(value) is dict or isinstance(value, Mapping) else getattr(value, name, None)
    return value


def count(value: Any, *path: str) -> int | None:
    number = field(value, *path)
    return int(number) if isinstance(number, int | float) and not isinstance(number, bool) else None


def inclusive_usage(total: int | None, read: int | None, written: int | None, long: int | None) -> Usage | None:
    """Usage from an API whose input count includes the cached tokens."""
    if total is None:
        return None
    if (read or 0) > total:  # some providers leave the cached tokens out after all
        return Usage(read, written, total, long)
    if written is not None:
        written = max(0, min(written, total - (read or 0)))  # some gateways count a token as both read and written
    return Usage(read, written, max(0, total - (read or 0) - (written or 0)), long)


def model_of(request: Mapping[str, Any], key: str = "model") -> str:
    model = request.get(key)
    if not isinstance(model, str) or not model:
        raise RequestError(f"The request needs {key!r}, the model's name as text; it has {model!r}.")
    return model


def listed(request: Mapping[str, Any], key: str, *, required: bool = False) -> list[Any]:
    value = request.get(key)
    if type(value) is list:  # spares the slow checks against abstract classes
        return list(value)
    if not given(value):
        if required:
            raise RequestError(f"The request has no {key!r}. Is it meant for another api?")
        return []
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise RequestError(f"The request's {key!r} must be a list, not {type(value).__name__}.")
    return list(value)


def without(mapping: Mapping[str, Any], *keys: str) -> Json:
    return {key: value for key, value in mapping.items() if key not in keys}


def sorted_keys(value: Any) -> Any:
    """Return plain data with the keys of every dict in alphabetical order."""
    if isinstance(value, dict):
        return {key: sorted_keys(value[key]) for key in sorted(value, key=str)}
    return [sorted_keys(item) for item in value] if isinstance(value, list) else value


def sorted_json(text: str) -> str:
    """Return JSON text with sorted keys, or as it is if reading it would change a value."""

    def exact_float(digits: str) -> float:
        if repr(float(digits)) != digits:
            raise ValueError(digits)
        return float(digits)

    def without_repeats(pairs: list[tuple[str, Any]]) -> Json:
        if len(dict(pairs)) < len(pairs):
            raise ValueError(text)
        return dict(sorted(pairs))

    try:
        return json.dumps(json.loads(text, parse_float=exact_float, object_pairs_hook=without_repeats))
    except (RecursionError, TypeError, ValueError):
        return text


def words_of(parts: Iterable[Any]) -> str:
    """Join the text of a reply's parts."""
    return "".join(text for part in parts if isinstance(text := field(part, "text"), str))
