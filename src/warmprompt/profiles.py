"""What each model and route allows and charges. Facts as of December 2026; `profile=` overrides any of them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from .errors import PromptError
from .wording import Wording

Api = Literal["anthropic", "openai-chat", "openai-responses", "bedrock", "gemini"]
Route = Literal["direct", "gateway", "self-hosted"]
Family = Literal["claude", "gpt", "other"]
CacheKind = Literal["breakpoints", "exact", "prefix", "units"]


class Lifetime(NamedTuple):
    name: str
    seconds: float
    write_price: float
    #: When an unused entry is surely gone. None where the provider promises only a minimum.
    gone_after: float | None = None


FIVE_MINUTES = Lifetime("5m", 300, 1.25, 360)
ONE_HOUR = Lifetime("1h", 3600, 2.0, 3900)
THIRTY_MINUTES = Lifetime("30m", 1800, 1.25)
TWELVE_HOURS = Lifetime("12h", 43200, 2.5)
UNSTATED = Lifetime("auto", 3600, 1.0)  # an assumption: automatic caches publish no lifetime


@dataclass(frozen=True)
class Profile:
    """The facts about one model on one route. The defaults give a layout that is legal everywhere."""

    #: `breakpoints` are found by looking back from a marker, `exact` ones only at a marker; a `prefix` cache
    #: matches any common beginning, and a cache of `units` only whole stored requests.
    cache: CacheKind = "prefix"
    markers: bool = False  #: Whether warmprompt places cache markers.
    marks_tools: bool = False  #: Whether a tool definition can carry one.
    marks_tool_use: bool = True  #: Whether a tool call or its result can.
    marks_inside_results: bool = True  #: On Chat Completions, a tool message's marker goes on its part, not on itself.
    max_markers: int = 4
    lookback: int = 20  #: Positions that a breakpoint probes, itself included.
    collapses_runs: bool = False  #: Adjacent tool calls, or results, count as one position.
    minimum: int = 0  #: Tokens below which a prefix is not cached.
    step: int = 1  #: Reads are rounded down to a multiple of this.
    read_price: float = 0.1  #: As a multiple of the input price.
    lifetimes: tuple[Lifetime, ...] = (UNSTATED,)  #: The default first.
    window: int = 128_000
    tokenizer: str = "default"  #: Which weights the token estimator uses.
    system_notes: bool = False  #: The model honours a system message in mid-conversation.
    notes_first: bool = False  #: A note goes before the user's words, since a small model answers what it read last.
    notes_after_results: bool = True  #: Text may follow a tool result before the model has answered it.
    binds_thinking: bool = False  #: A thinking block is refused under any prefix but its own.
    #: Changing text of up to this many tokens never leaves an old copy in view. 0 for a model that follows notes.
    latest_up_to: int = 200
    holds_history: bool = True  #: The server keeps a Responses request unless `store` is false.
    caches_instructions: bool = True  #: On Responses, `instructions` come before the input, not after it.
    allowed_tools: bool = False  #: Tools can be withdrawn, and on Responses added, without changing the prefix.
    inline_tools: bool = False  #: Opt-in: Anthropic's beta for tool changes in system messages.
    global_scope: bool = False  #: Opt-in: `scope: "global"` on zone 1, which is not a public feature.
    wording: Wording = field(default=Wording(), repr=False)
    note_role: str = "system"  #: On Chat Completions, the role of a note that is a system message.
    user_turn_hides_reasoning: bool = False  #: The model sees only the reasoning that follows the last user message.
    one_marker_a_message: bool = False  #: Only a message's last marker stores, and all system messages count as one.
    refuses_markers: bool = False  #: A request with a marker is refused, so even the caller's are removed.
    clear_at: bool = False  #: Opt-in: Anthropic's beta for system messages that are in view for one turn.

    @property
    def follows_notes(self) -> bool:
        """Whether the model is trusted to prefer a note to the old copy that stays in view."""
        return not self.latest_up_to

    def lifetime(self, name: str | None) -> Lifetime:
        """The lifetime of this name, or the default where the model has no such."""
        return next((lifetime for lifetime in self.lifetimes if lifetime.name == name), self.lifetimes[0])


_Facts: TypeAlias = dict[str, Any]
_MILLION = 1_000_000
_CLAUDE: _Facts = {
    "cache": "breakpoints",
    "markers": True,
    "marks_tools": True,
    "collapses_runs": True,
    "minimum": 1024,
    "lifetimes": (FIVE_MINUTES, ONE_HOUR),
    "window": 200_000,
    "tokenizer": "claude",
    "latest_up_to": 0,
}
_CLAUDE_4_7: _Facts = _CLAUDE | {"window": _MILLION, "tokenizer": "claude-new"}
_CLAUDE_5: _Facts = _CLAUDE_4_7 | {"minimum": 512, "system_notes": True}
_BOUND: _Facts = _CLAUDE_5 | {"binds_thinking": True}
#: Its minimum and its support for system messages are not published, so it gets the layout that is legal either way.
_NEWER_CLAUDE: _Facts = _CLAUDE_4_7 | {"binds_thinking": True}
_OPENAI: _Facts = {"minimum": 1024, "step": 128, "tokenizer": "openai", "system_notes": True, "allowed_tools": True}
_OPENAI |= {"note_role": "developer", "latest_up_to": 0, "user_turn_hides_reasoning": True}
_GPT_5_6: _Facts = _OPENAI | {
    "cache": "exact",
    "markers": True,
    "lookback": 1,
    "step": 1,
    "lifetimes": (THIRTY_MINUTES, TWELVE_HOURS),
    "window": 1_050_000,
    "user_turn_hides_reasoning": False,
}
_GPT_6_2: _Facts = _GPT_5_6 | {"caches_instructions": False}
_GEMINI: _Facts = {"minimum": 4096, "window": _MILLION, "tokenizer": "gemini"}
_DEEPSEEK: _Facts = {"cache": "units", "step": 128, "tokenizer": "deepseek"}
_QWEN: _Facts = {"cache": "breakpoints", "markers": True, "minimum": 1024, "lifetimes": (FIVE_MINUTES,)}
_NOVA: _Facts = _QWEN | {"marks_tool_use": False, "read_price": 0.25, "lifetimes": (Lifetime("5m", 300, 1.0, 360),)}
_QWEN_3: _Facts = {"user_turn_hides_reasoning": True, "window": 262_144}
_QWEN_3_5: _Facts = _QWEN_3 | {"one_marker_a_message": True, "window": _MILLION}
_OPEN_QWEN: _Facts = {"read_price": 0.2, "minimum": 1024}
_KIMI_K3: _Facts = {"window": _MILLION, "lifetimes": (Lifetime("5m", 300, 1.0),)}

#: The first pattern found in a model's name wins. Names are in lower case, with dashes for dots.
#: A family's last row is for members that are not listed. They take the window of its newest.
MODELS: tuple[tuple[str, _Facts], ...] = (
    (r"(fable|mythos)-5-[12]\b", _BOUND | {"read_price": 0.025}),
    (r"(opus|sonnet)-5-5\b", _BOUND | {"read_price": 0.05}),
    (r"(opus|sonnet)-5-6\b", _NEWER_CLAUDE | {"read_price": 0.05}),
    (r"haiku-5-5\b", _BOUND | {"system_notes": False}),  # may take a system message for tool output
    (r"(fable|mythos|opus)-5\b(?!-[1-9]\b)", _CLAUDE_5),
    (r"sonnet-5\b(?!-[1-9]\b)", _CLAUDE_4_7),  # accepts a system message and ignores it
    (r"opus-4-8\b", _CLAUDE_4_7 | {"system_notes": True}),
    (r"opus-4-7\b|mythos-preview", _CLAUDE_4_7 | {"minimum": 2048}),
    (r"opus-4-6\b", _CLAUDE | {"minimum": 4096, "window": _MILLION}),
    (r"sonnet-4-6\b", _CLAUDE | {"window": _MILLION}),
    (r"(opus|haiku)-4-5\b", _CLAUDE | {"minimum": 4096}),
    (r"claude-3.*haiku", _CLAUDE | {"minimum": 2048}),
    (r"claude-[34]\b|(opus|sonnet)-4\b", _CLAUDE),
    (r"claude", _NEWER_CLAUDE),
    (r"gpt-6-(2-(sol|astra)|3-astra)", _GPT_6_2 | {"read_price": 0.05}),
    (r"gpt-(6-([2-9]|\d\d)|[7-9]|[12]\d)\b", _GPT_6_2),
    (r"gpt-6-1-(sol|terra)", _GPT_5_6 | {"read_price": 0.05}),
    (r"gpt-(5-[6-9]|5-1\d|6)\b", _GPT_5_6),
    (r"gpt-5-5\b", _OPENAI | {"minimum": 2048, "window": _MILLION}),
    (r"gpt-5-4\b(?!-mini|-nano)", _OPENAI | {"window": 1_050_000}),
    (r"gpt-5\b", _OPENAI | {"window": 400_000}),
    (r"gpt-4-1\b", _OPENAI | {"read_price": 0.25, "window": _MILLION}),
    (r"gpt-4o", _OPENAI | {"read_price": 0.5}),
    (r"(^|/|ft-)(o1\b(?!-mini|-preview)|o3-mini)", _OPENAI | {"read_price": 0.5, "window": 200_000}),
    (r"(^|/|ft-)o[3-9]\b", _OPENAI | {"read_price": 0.25, "window": 200_000}),
    (r"gemini-2", _GEMINI | {"minimum": 2048}),
    (r"gemini-4\b", _GEMINI | {"read_price": 0.05}),
    (r"gemini", _GEMINI),
    (r"deepseek.*flash", _DEEPSEEK | {"read_price": 0.02, "window": _MILLION}),
    (r"deepseek.*v4", _DEEPSEEK | {"read_price": 0.033, "window": _MILLION}),
    (r"deepseek.*(v[23]|r1|chat|reasoner|coder)", _DEEPSEEK),
    (r"deepseek", _DEEPSEEK | {"window": _MILLION}),
    (r"glm-?(4|5\b(?!-[2-9]\b))", {"read_price": 0.2, "window": 200_000}),
    (r"glm", {"read_price": 0.2, "window": _MILLION}),
    (r"kimi-k3-1\b", _KIMI_K3 | {"read_price": 0.05}),
    (r"kimi-k[3-9]", _KIMI_K3),
    (r"kimi-k[12]", {"window": 262_144}),
    (r"kimi", {"window": _MILLION}),
    (r"qwen-?(3-[5-9]\b|[4-9])[\d-]*(coder-)?(max|plus|flash)", _QWEN | _QWEN_3_5),
    (r"qwen3[\d-]*(coder-)?(max|plus|flash)", _QWEN | _QWEN_3),
    (r"qwen[\d-]*(coder-)?(max|plus|flash)", _QWEN | {"window": _MILLION}),
    (r"qwen-?(3-[5-9]\b|[4-9])", _OPEN_QWEN | _QWEN_3),
    (r"qwen-?3", _OPEN_QWEN | _QWEN_3 | {"window": 128_000}),
    (r"qwen", _OPEN_QWEN),
    (r"grok-[23]\b", {"read_price": 0.25, "window": 131_072}),
    (r"grok", {"read_price": 0.25, "window": 500_000}),
    (r"amazon-nova-(pro|lite)", _NOVA | {"window": 300_000}),
    (r"amazon-nova-micro", _NOVA),
    (r"amazon-nova", _NOVA | {"window": _MILLION}),
    (r"(mi|mini|magi|dev|code)stral|[mp]ixtral", {"notes_after_results": False}),
)

_FAMILIES: tuple[tuple[str, Family], ...] = (
    (r"claude|(opus|sonnet|haiku|fable|mythos)-[4-9]\b|mythos-preview", "claude"),
    (r"gpt-(4o|4-1\b|([5-9]|[12]\d)\b)|(^|/|ft-)(o1\b(?!-mini|-preview)|o[3-9]\b)", "gpt"),
)

#: Behind an unknown name on these APIs there may be a Claude model. Messages always takes a plain marker.
_UNKNOWN: dict[str, _Facts] = {"anthropic": _QWEN | {"binds_thinking": True}, "bedrock": {"binds_thinking": True}}
#: Makers that the table has no facts of. Their models are no Claude, and none is known to bind thinking.
_OTHER_MAKERS = re.compile(
    r"minimax|llama|gemma|gpt-oss|nemotron|granite|cohere|command-[ar]\b|jamba|palmyra|titan|\bphi-?\d|olmo|smollm"
    r"|\bmimo|doubao|\bseed-|ernie|hunyuan|longcat|\bstep-\d|moonshot"
)
_SELF_HOSTED: _Facts = {"read_price": 0.0, "holds_history": False, "notes_first": True}
#: A gateway may move later system messages to the top, and passes on only the common fields.
_GATEWAY: _Facts = {"marks_tools": False, "system_notes": False, "allowed_tools": False, "collapses_runs": False}
#: LiteLLM and OpenRouter each fail on the other's place for a tool message's marker. Only the name tells them apart.
_OPENROUTER_CLAUDE = re.compile(r"(^~?|openrouter/)anthropic/claude(?![^.]*\d-\d)")
#: OpenRouter's dated names have the version before the family: claude-4.6-opus-20260205.
_VERSION_FIRST = re.compile(r"(?<=claude-)([4-9](?:-\d)?)-(opus|sonnet|haiku|fable|mythos)")
#: Bedrock refuses anything beside a tool result for these.
_RESULTS_ALONE = re.compile(r"meta-llama|palmyra")
#: On Bedrock, only Nova and the other Claude models take a cache point.
_CLAUDE_WITHOUT_CACHE = re.compile(r"claude-(instant|v2|2\b|3-(sonnet|opus|haiku)|3-5-sonnet-20240620)")
_OTHER_BEDROCK_MAKERS = re.compile(
    r"(^|[-/])(qwen|meta|mistral|deepseek|cohere|ai21|writer|openai|google|amazon-titan)-"
)
_NO_CACHE: _Facts = {"markers": False, "refuses_markers": True}
_CLAUDE_BEFORE_4_5 = re.compile(r"claude-3|(opus|sonnet)-4\b(?!-[5-9]\b)")


@lru_cache(maxsize=256)
def family_of(model: str) -> Family:
    """Return whose model this is, by its name alone: no override of a profile changes that."""
    name = _table_name(model.lower())
    return next((family for pattern, family in _FAMILIES if re.search(pattern, name)), "other")


def _table_name(model: str) -> str:
    return _VERSION_FIRST.sub(r"\2-\1", re.sub(r"[._:@ ]", "-", model))


def profile_for(model: str, api: str, route: str = "direct", overrides: Mapping[str, Any] | None = None) -> Profile:
    profile = _listed(model.lower(), api, route)
    return replace(profile, **overrides) if overrides else profile


@lru_cache(maxsize=256)
def _listed(model: str, api: str, route: str) -> Profile:
    name = _table_name(model)
    facts = next((facts for pattern, facts in MODELS if re.search(pattern, name)), _UNKNOWN.get(api, {}))
    if facts is _UNKNOWN.get(api) and _OTHER_MAKERS.search(name):
        facts = facts | {"binds_thinking": False}
    if route == "self-hosted":
        kept = facts.keys() & {"tokenizer", "window", "notes_after_results", "note_role", "user_turn_hides_reasoning"}
        return Profile(**_SELF_HOSTED, **{key: facts[key] for key in kept})
    facts = _on_route(facts, family_of(model), api, route)
    if api == "bedrock" or "anthropic.claude" in model:  # Messages and gateways reach Bedrock too
        facts = _on_bedrock(facts, name, api)
    return Profile(**_on_api(facts, model, api))


def _on_route(facts: _Facts, family: Family, api: str, route: str) -> _Facts:
    """A model behind another maker's API is taken to be behind a gateway."""
    is_foreign = family == ("claude" if api.startswith("openai") else "gpt")
    if route != "gateway" and not is_foreign:
        return facts
    facts = facts | _GATEWAY
    if facts.get("markers") and family == "gpt":
        return facts | {"markers": False}
    if facts.get("markers") and family != "claude" and api != "anthropic":
        kept = facts.keys() & {"minimum", "window", "user_turn_hides_reasoning"}
        return {key: facts[key] for key in kept} | {"read_price": 0.2}  # the implicit cache's price
    return facts


def _on_bedrock(facts: _Facts, name: str, api: str) -> _Facts:
    facts = facts | {"collapses_runs": False}
    if _CLAUDE_BEFORE_4_5.search(name):
        facts |= {"lifetimes": (FIVE_MINUTES,)}
    if _CLAUDE_WITHOUT_CACHE.search(name):
        facts |= _NO_CACHE
    if api != "bedrock":
        return facts
    facts |= {"system_notes": False}
    if _RESULTS_ALONE.search(name):
        facts |= {"notes_after_results": False}
    if _OTHER_BEDROCK_MAKERS.search(name):
        facts |= _NO_CACHE
    return facts


def _on_api(facts: _Facts, model: str, api: str) -> _Facts:
    family = family_of(model)
    if api == "openai-chat" and facts.get("cache") == "exact":
        facts = facts | {"lifetimes": (THIRTY_MINUTES,)}
    if api == "openai-chat" and family == "claude" and not _OPENROUTER_CLAUDE.search(model):
        facts = facts | {"marks_inside_results": False}
    if api == "gemini":
        facts = facts | {"system_notes": False, "allowed_tools": False}
    if api == "gemini" or (api == "openai-responses" and family != "gpt"):
        facts = facts | {"markers": False}
    return facts


def overrides_of(profile: Profile | Mapping[str, Any] | None) -> dict[str, Any]:
    """A whole profile or some of its fields, as checked keyword arguments. JSON forms are accepted."""
    if not isinstance(profile, Profile | Mapping | None):
        raise PromptError(f"profile={profile!r} must be a Profile, or a dict of some of its fields.")
    names = [option.name for option in fields(Profile)]
    given = {name: getattr(profile, name) for name in names} if isinstance(profile, Profile) else dict(profile or {})
    if unknown := sorted(set(given) - set(names)):
        raise PromptError(f"profile has no field {unknown[0]!r}; its fields are {', '.join(names)}.")
    for name, value in given.items():
        try:
            given[name] = _field_value(name, value)
        except (LookupError, TypeError, ValueError) as error:
            like = getattr(Profile(), name)
            example = "Wording()" if name == "wording" else repr(like)
            raise PromptError(f"profile's {name} is unusable ({error}); the default is {example}.") from None
    return given


def _field_value(name: str, value: Any) -> Any:
    if name == "lifetimes":
        lifetimes = tuple(Lifetime(*lifetime) for lifetime in value)
        if not lifetimes or not all(lifetime.seconds > 0 for lifetime in lifetimes):
            raise ValueError("it needs at least one lifetime, of some seconds")
        return lifetimes
    if name == "wording":
        wording = value if isinstance(value, Wording) else Wording(**value)
        for template in ("section", "added", "replaced", "edited", "withdrawn", "latest"):
            wording.envelope(getattr(wording, template), "", "", trusted=True)
        return wording
    kind = type(getattr(Profile, name))
    if not isinstance(value, int | float if kind is float else kind) or (
        name == "cache" and value not in get_args(CacheKind)
    ):
        raise ValueError(f"it is {value!r}")
    return value
