"""The token estimator's error and speed.

    python -m benchmarks.tokens [COUNTS.jsonl] [FILE or FOLDER]...

A `.jsonl` file has one request a line: {"model", "input_tokens", "source", "request"}. Only the half that
`held_out` selects is measured; the other half is for fitting. Any other file is text, compared with tiktoken's
o200k_base (install tiktoken first), and a folder is reported as one group. Without arguments, only speed is measured.
"""

import json
import re
import statistics
import sys
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from warmprompt.tokens import estimate, framing

from .arguments import parser_for

TARGET_ERROR = 0.10
TARGET_TIME = 3.0  # times that of parsing the same text as a JSON string

FAMILIES = {
    "claude-new": r"claude-(opus-4[-.][7-9]|[a-z]+-[5-9])",
    "claude": r"claude",
    "deepseek": r"deepseek",
    "gemini": r"gemini|gemma",
    "openai": r"gpt-|(^|/)o\d",
}
CALL_TYPES = {"tool_use", "tool_result", "function_call", "function_call_output"}
CALL_KEYS = {"toolUse", "toolResult", "functionCall", "functionResponse", "function"}


def family_of(model):
    return next((family for family, pattern in FAMILIES.items() if re.search(pattern, model)), "default")


def held_out(record):
    """Half of the recordings, by file name: a sequence, its revisions and its copies for other models stay together."""
    name = record["source"].rpartition(":")[2].rpartition("/")[2]
    return zlib.crc32(name.encode()) % 2 == 1


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def pieces(request):
    """The texts of a request in any API's format, and how often each part of the framing occurs."""
    texts, counts = [], Counter(request=1)

    def add(content):
        for block in content if isinstance(content, list) else [content] if content else []:
            if isinstance(block, str):
                texts.append(block)
            elif isinstance(block.get("text"), str):
                texts.append(block["text"])
            elif "parts" in block:
                add(block["parts"])
            elif "cachePoint" not in block:
                texts.append(compact({key: value for key, value in block.items() if key != "cache_control"}))
                counts["call"] += block.get("type") in CALL_TYPES or not CALL_KEYS.isdisjoint(block)

    tools = request.get("tools") or request.get("functions") or (request.get("toolConfig") or {}).get("tools") or []
    for group in tools if isinstance(tools, list) else [tools]:
        for tool in group.get("functionDeclarations") or group.get("function_declarations") or [group]:
            if "cachePoint" not in tool:
                texts.append(compact({key: value for key, value in tool.items() if key != "cache_control"}))
                counts["tool"] += 1
                counts["tools"] = 1
    for key in ("system", "instructions", "systemInstruction"):
        add(request.get(key))
    messages = request.get("messages") or request.get("contents") or request.get("input") or []
    for message in messages if isinstance(messages, list) else [messages]:
        counts["message"] += 1
        if isinstance(message, dict) and ("content" in message or "tool_calls" in message):
            add(message.get("content"))
            add(message.get("tool_calls"))
            counts["call"] += message.get("role") == "tool"
        else:
            add(message)
    return texts, counts


def request_tokens(request, family):
    texts, counts = pieces(request)
    overhead = sum(getattr(framing(family), part) * count for part, count in counts.items())
    return overhead + sum(estimate(text, family) for text in texts)


def report(name, errors):
    sizes = sorted(map(abs, errors))
    median = statistics.median(sizes)
    print(
        f"{name:34} n={len(errors):<4} median error {median:6.1%}   90th percentile {sizes[len(sizes) * 9 // 10]:6.1%}"
        f"   bias {statistics.median(errors):+6.1%}"
    )
    return median < TARGET_ERROR


def request_errors(path):
    """Relative errors on the held-out half, by family and then by kind of request."""
    errors = defaultdict(lambda: defaultdict(list))
    with path.open(encoding="utf-8-sig") as lines:
        for record in filter(held_out, map(json.loads, filter(str.strip, lines))):
            family = family_of(record["model"])
            error = request_tokens(record["request"], family) / record["input_tokens"] - 1
            errors[family]["all"].append(error)
            errors[family]["tools" if pieces(record["request"])[1]["tools"] else "no tools"].append(error)
            if record["input_tokens"] >= 1024:
                errors[family]["1,024 tokens or more"].append(error)
    return errors


def counted_requests(path):
    held = []
    for family, kinds in sorted(request_errors(path).items()):
        within = {kind: report(f"{family}: {kind}", kinds[kind]) for kind in sorted(kinds)}
        # "default" mixes vendors whose tokenizers and templates have nothing in common, so it has no target.
        held.append(within["all"] or family == "default")
    return bool(held) and all(held)


def text_files(path):
    import tiktoken

    encoding = tiktoken.get_encoding("o200k_base")
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    texts = filter(None, (file.read_text(encoding="utf-8-sig") for file in files))
    return report(path.name, [estimate(text, "openai") / len(encoding.encode_ordinary(text)) - 1 for text in texts])


def speed():
    source = "".join(file.read_text(encoding="utf-8") for file in sorted(Path(json.__file__).parent.glob("*.py")))
    blocks = [source[start : start + 4096] for start in range(0, len(source), 4096)] * 200

    def seconds(function, values):
        start = time.process_time()
        for value in values:
            function(value)
        return time.process_time() - start

    encoded = [json.dumps(block) for block in blocks]
    ours = min(seconds(estimate, blocks) for _ in range(5))
    parsing = min(seconds(json.loads, encoded) for _ in range(5))
    kilobytes = sum(map(len, blocks)) / 1024
    print(f"speed: {ours / kilobytes * 1e6:.1f} microseconds a KB, {ours / parsing:.1f} times json.loads")
    return ours / parsing < TARGET_TIME


def main(paths: Sequence[str] = ()) -> bool:
    held = [counted_requests(path) if path.suffix == ".jsonl" else text_files(path) for path in map(Path, paths)]
    return all([*held, speed()])


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("paths", nargs="*", metavar="PATH")
    sys.exit(not main(parser.parse_args().paths))
