"""Token counts without a tokenizer."""

from typing import NamedTuple


class Framing(NamedTuple):
    """The tokens that a provider adds around the text of a request."""

    request: int
    tools: int
    tool: int
    message: int
    call: int
    media: int


_FRAMING = {
    "default": Framing(3, 20, 0, 4, 0, 1000),
    "claude": Framing(4, 500, 15, 4, 10, 1500),
    "claude-new": Framing(4, 300, 15, 4, 10, 1500),
}


def estimate(text: str, family: str = "default") -> int:
    """About how many tokens a model of this tokenizer family sees in `text`."""
    return (len(text.encode("utf-8", "replace")) + 3) // 4


def framing(family: str = "default") -> Framing:
    """The fixed overheads of this family's requests."""
    return _FRAMING.get(family, _FRAMING["default"])
