"""Token counts without a tokenizer."""


def estimate(text: str, family: str = "default") -> int:
    """About how many tokens a model of this tokenizer family sees in `text`."""
    return (len(text.encode("utf-8", "replace")) + 3) // 4
