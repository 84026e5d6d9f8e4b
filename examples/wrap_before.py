"""A chat loop with changing state in its system prompt. Its one argument is the base URL of a Messages endpoint."""

import sys

import anthropic

RULES = "You are a coding assistant.\n\n# Rules\n" + "\n".join(f"{n}. Keep module {n} under test." for n in range(60))
STEPS = ["read the parser", "write a test", "fix the bug", "run the tests", "update the docs", "commit"]


def main(base_url: str) -> list[anthropic.types.Usage]:
    client = anthropic.Anthropic(base_url=base_url, api_key="none")
    history, usages = [], []
    for step in STEPS:
        history.append({"role": "user", "content": "What should I look out for in this step?"})
        system = f"{RULES}\n\n# Current step\n{step}"
        reply = client.messages.create(model="local", max_tokens=60, system=system, messages=history)
        history.append({"role": "assistant", "content": reply.content})
        usages.append(reply.usage)
    return usages


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Give the base URL of a Messages endpoint, such as http://127.0.0.1:8080")
    for usage in main(sys.argv[1]):
        print(f"{usage.input_tokens} tokens evaluated, {usage.cache_read_input_tokens} cached")
