"""Token counts without a tokenizer.

A tokenizer cuts text where the kind of character changes, and again inside long pieces. So the estimate is a weighted
sum of runs and of characters, by kind. The weights are fitted to o200k_base, and each family's scale and framing to
counts that providers reported. `python -m benchmarks.tokens` measures the error.
"""

from typing import NamedTuple


class Framing(NamedTuple):
    """The tokens that a provider adds around the text of a request.

    `tool` and `call` correct the estimate of a definition's or a call's JSON. They are negative where the model is
    shown something shorter than that JSON.
    """

    request: int
    tools: int  # once, if there are any
    tool: int
    message: int
    call: int  # each tool call and each result
    media: int  # an image or document of unknown size; a guess, not fitted


class _Family(NamedTuple):
    scale: float  # against o200k_base
    cjk: float  # tokens a character; borrowed from o200k_base (0.71) or cl100k_base (1.03), for want of counts
    framing: Framing


_FAMILIES = {
    "default": _Family(1.05, 0.85, Framing(4, 100, 0, 4, 0, 1000)),
    "claude": _Family(1.08, 1.03, Framing(4, 316, 22, 3, 22, 1500)),
    "claude-new": _Family(1.42, 1.03, Framing(4, 361, 6, 2, 0, 1500)),
    "openai": _Family(1.0, 0.71, Framing(2, 0, -11, 5, -17, 765)),
    "gemini": _Family(1.03, 0.71, Framing(0, 6, -4, 1, -28, 258)),
    "deepseek": _Family(1.0, 0.71, Framing(2, 220, 0, 3, 0, 1000)),
}

# Each ASCII kind has bits of its own, as many as the start of a run costs.
_LETTER, _DIGIT, _SPACE, _MARK, _NEWLINE = 0b1, 0b10, 0b100, 0b11000, 0b1100000
_PER_RUN_BIT, _PER_LETTER, _PER_DIGIT, _PER_MARK = 0.391, 0.046, 0.712, 0.227

# Any other character is known by its first byte in UTF-8. Only the symbols' weight is fitted.
_ALPHABETIC, _SYMBOL, _CJK, _EMOJI = 1, 2, 3, 4
_PER_ALPHABETIC, _PER_SYMBOL, _PER_EMOJI = 0.25, 0.81, 1.62


def _ascii_kind(character: str) -> int:
    if character.isalnum():
        return _DIGIT if character.isdigit() else _LETTER
    return _SPACE if character in " \t" else _NEWLINE if character in "\r\n" else _MARK


_ASCII_KINDS = bytes(_ascii_kind(chr(byte)) for byte in range(0x80)) + bytes(0x80)
_WIDE_KINDS = bytes([_ALPHABETIC] * 0xE2 + [_SYMBOL] + [_CJK] * 13 + [_EMOJI] * 16)
_NOT_FIRST_OF_WIDE = bytes(range(0xC0))


def estimate(text: str, family: str = "default") -> int:
    """About how many tokens a model of this tokenizer family sees in `text`. More text never gives fewer."""
    if not text:
        return 0
    scale, per_cjk, _ = _FAMILIES.get(family) or _FAMILIES["default"]
    data = text.encode("utf-8", "replace")
    kinds = data.translate(_ASCII_KINDS)
    # As one integer, every byte is compared with its neighbour at once: a bit that the neighbour lacks marks a run.
    bits = int.from_bytes(kinds)
    tokens = scale * (
        _PER_RUN_BIT * (bits ^ (bits & (bits >> 8))).bit_count()
        + _PER_LETTER * kinds.count(_LETTER)
        + _PER_DIGIT * kinds.count(_DIGIT)
        + _PER_MARK * kinds.count(_MARK)
    )
    if len(data) > len(text):
        wide = data.translate(_WIDE_KINDS, _NOT_FIRST_OF_WIDE)
        tokens += (
            per_cjk * wide.count(_CJK)
            + _PER_ALPHABETIC * scale * wide.count(_ALPHABETIC)
            + _PER_SYMBOL * wide.count(_SYMBOL)
            + _PER_EMOJI * wide.count(_EMOJI)
        )
    # One endless run, of spaces for instance, is not one token.
    return max(round(tokens), len(data) // 16, 1)


def framing(family: str = "default") -> Framing:
    """The fixed overheads of this family's requests."""
    return (_FAMILIES.get(family) or _FAMILIES["default"]).framing
