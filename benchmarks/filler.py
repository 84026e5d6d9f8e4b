"""Seeded text and tools of chosen sizes, at four characters a token."""

import random

_WORDS = ["cache", "prompt", "return", "value", "agent", "the", "of", "request", "file", "test", "line", "model", "if"]


def filler(tokens, rng):
    lines = (" ".join(rng.choices(_WORDS, k=14)) for _ in range(tokens // 10 + 1))
    return "\n".join(lines)[: tokens * 4 - 1] + "."


def count(text):
    return -(-len(text) // 4)


TOOLS = [
    {
        "name": f"tool_{number}",
        "description": filler(300, random.Random(number)),
        "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}},
    }
    for number in range(10)
]
