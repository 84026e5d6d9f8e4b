"""The request that each layout makes for a case of the probe.

Each case is the end of a conversation of its own, so that no question or answer is a reminder for a later one.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import httpx2
import openai

from benchmarks.probe_cases import IDENTITY, Case, Turn
from warmprompt import MemoryStore, Prompt, Section, in_conversation, wrap

EARLIER_CONVERSATIONS = 3  # from which `wrap` has learned its habits

#: The sections' texts, the messages, and the reply that the script has for them.
Step = tuple[dict[str, str | None], list[dict], str]


def steps(turns: Sequence[Turn], question: str | None = None, opening: str = "") -> Iterator[Step]:
    """The calls of a conversation. `question` takes the place of the user's last words."""
    texts: dict[str, str | None] = {}
    history: list[dict] = []
    for turn in turns:
        texts = texts | turn.texts
        words = question if question and turn is turns[-1] else turn.user
        history = [*history, {"role": "user", "content": words if history else opening + words}]
        yield texts, history, turn.assistant
        history = [*history, {"role": "assistant", "content": turn.assistant}]


def as_written(texts: dict[str, str | None], messages: list[dict], settings: dict) -> dict:
    system = "\n\n".join(filter(None, [IDENTITY, *map(texts.get, sorted(texts))]))
    return {**settings, "messages": [{"role": "system", "content": system}, *messages]}


def rewritten(scene: Sequence[Turn], asked: Sequence[Step], settings: dict, route: str) -> dict:
    texts, messages, _ = asked[-1]
    return as_written(texts, messages, settings)


def declared(scene: Sequence[Turn], asked: Sequence[Step], settings: dict, route: str, *, delivery: str) -> dict:
    now: dict[str, str | None] = {}
    live = [Section(name, partial(now.get, name), scope="turn", delivery=delivery) for name in sorted(scene[0].texts)]
    chat = Prompt([Section("identity", IDENTITY, scope="global"), *live]).start(api="openai-chat", route=route)
    for texts, messages, _ in asked:
        now |= texts
        request = chat.prepare({**settings, "messages": messages}, now=0)
    return request


def wrapped(
    scene: Sequence[Turn], asked: Sequence[Step], settings: dict, route: str, *, has_id: bool, earlier: int
) -> dict:
    """What a wrapped client sends, once it has had the whole scene `earlier` times with other users."""
    conversations = [steps(scene, opening=f"This is user {number}. ") for number in range(earlier)]
    model = ScriptedModel()
    client = wrap(model.client, route=route, store=MemoryStore(), clock=lambda: 0.0, strict=True)
    for number, conversation in enumerate([*conversations, asked]):
        with in_conversation(f"chat-{number}" if has_id else None):
            for texts, messages, model.reply in conversation:
                client.chat.completions.create(**as_written(texts, messages, settings))
    return model.request


class ScriptedModel:
    """A client whose every call gets `reply`, and the request that it sent last."""

    def __init__(self) -> None:
        self.reply, self.request = "", {}
        http_client = httpx2.Client(transport=httpx2.MockTransport(self._answer), trust_env=False)
        self.client = openai.OpenAI(base_url="http://127.0.0.1:1/v1", api_key="none", http_client=http_client)

    def _answer(self, request: httpx2.Request) -> httpx2.Response:
        self.request = json.loads(request.content)
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": self.reply}}
        return httpx2.Response(200, json={"choices": [choice]})


LAYOUTS: dict[str, Callable[..., dict]] = {
    "rewritten": rewritten,
    "sections": partial(declared, delivery="auto"),
    "wrap": partial(wrapped, has_id=True, earlier=0),
    "wrap-learned": partial(wrapped, has_id=True, earlier=EARLIER_CONVERSATIONS),
    "wrap-no-id": partial(wrapped, has_id=False, earlier=EARLIER_CONVERSATIONS),
    "append": partial(declared, delivery="append"),
}


def requests(scene: Sequence[Turn], layout: str, settings: dict, route: str) -> Iterator[tuple[Case, dict]]:
    """Each case of a scene, with its request."""
    for count, turn in enumerate(scene, 1):
        for case in turn.cases:
            yield case, LAYOUTS[layout](scene, list(steps(scene[:count], case.question)), settings, route)
