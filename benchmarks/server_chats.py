"""Tokens that llama-server evaluates for a retrieval chat and a chat with a clock, as written and through `wrap`.

python -m benchmarks.server_chats [--chats 3] [--turns 20]

The counts are the server's own. It fails if `wrap` has more evaluated than the chat as written.
"""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import openai

from benchmarks.arguments import parser_for
from benchmarks.probe_cache import RULES, prose
from warmprompt import MemoryStore, in_conversation, wrap

if TYPE_CHECKING:
    from local_server.server import Server

AS_WRITTEN, WITH_ID, WITHOUT_ID = WAYS = ("as written", "wrap", "wrap, no id")
REPLY_TOKENS = 60
MOST_TURNS = 40  # that fit the server's context


def with_documents(chat: int, turn: int) -> str:
    documents = (f"<document>\n{prose(f'document {chat} {turn} {rank}', 18)}\n</document>" for rank in range(4))
    return "\n".join([RULES, "", "Answer from these documents:", *documents])


def with_clock(chat: int, turn: int) -> str:
    rules = RULES.splitlines()
    middle = len(rules) // 2
    return "\n".join([*rules[:middle], f"The time is {9 + chat:02}:{turn:02}.", *rules[middle:]])


SYSTEM_PROMPTS: dict[str, Callable[[int, int], str]] = {"retrieval": with_documents, "clock": with_clock}


class Count(NamedTuple):
    """The tokens of one chat."""

    sent: int
    evaluated: int


def run(server: "Server", application: str, way: str, *, chats: int, turns: int) -> list[Count]:
    """Hold the chats one after another, from an empty cache and no habits. The replies are the model's own."""
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    if way != AS_WRITTEN:
        client = wrap(client, route="self-hosted", store=MemoryStore(), strict=True)
    server.clear_cache()
    counts = []
    for chat in range(chats):
        history, sent, before = [], 0, server.counters()["prompt_tokens_total"]
        for turn in range(turns):
            history.append({"role": "user", "content": prose(f"question {chat} {turn}", 5)})
            messages = [{"role": "system", "content": SYSTEM_PROMPTS[application](chat, turn)}, *history]
            with in_conversation(chat if way == WITH_ID else None):
                reply = client.chat.completions.create(
                    model="local", messages=messages, max_tokens=REPLY_TOKENS, temperature=0
                )
            history.append({"role": "assistant", "content": reply.choices[0].message.content})
            sent += reply.usage.prompt_tokens
        counts.append(Count(sent, round(server.counters()["prompt_tokens_total"] - before)))
    return counts


def main(chats: int, turns: int) -> bool:
    from local_server.server import serve  # needs the `engine` dependency group

    print(f"| Chat | Client | Sent | Evaluated | x as written | In the first chat alone |\n{'|---' * 6}|")
    holds = True
    with serve("tiny") as server:
        for application in SYSTEM_PROMPTS:
            runs = {way: run(server, application, way, chats=chats, turns=turns) for way in WAYS}
            evaluated = {way: sum(count.evaluated for count in counts) for way, counts in runs.items()}
            for way, counts in runs.items():
                ratio = evaluated[way] / evaluated[AS_WRITTEN]
                at_first = counts[0].evaluated / runs[AS_WRITTEN][0].evaluated
                sent = sum(count.sent for count in counts)
                print(f"| {application} | {way} | {sent:,} | {evaluated[way]:,} | {ratio:.2f} | {at_first:.2f} |")
                holds &= ratio <= 1
    return holds


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--chats", type=int, default=3)
    parser.add_argument("--turns", type=int, default=20, help="of each chat")
    options = parser.parse_args()
    if options.chats < 1 or not 1 <= options.turns <= MOST_TURNS:
        parser.error(f"--chats must be at least 1, and --turns from 1 to {MOST_TURNS}.")
    sys.exit(not main(**vars(options)))
