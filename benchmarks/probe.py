"""Does a model answer with a section's latest value? Asks any OpenAI-compatible endpoint.

    python -m benchmarks.probe --base-url http://127.0.0.1:8080/v1

Wordings are compared on the tuning half of the cases (`--tune`), and figures come from the other half.
"""

import argparse
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import openai

from benchmarks.probe_cases import DISTANCES, IDENTITY, KINDS, Case, Turn, scene
from benchmarks.probe_wordings import CANDIDATES
from warmprompt import Prompt, Section

SCENES_A_HALF = 32
REPORT_SEEDS_FROM = 1000
TOLERANCE_POINTS = 3
LAYOUTS = ("rewritten", "append", "latest", "auto")
# label: (layout, profile). The candidates differ only in notes that `latest` never sends.
TUNING = {
    "rewritten": ("rewritten", None),
    "latest, before the question": ("latest", {"notes_first": True}),
    "latest, after the question": ("latest", {"notes_first": False}),
    **{f"append, {name}": ("append", {"wording": wording}) for name, wording in CANDIDATES.items()},
}


class Answer(NamedTuple):
    case: Case
    text: str

    @property
    def verdict(self) -> str:
        return self.case.judge(self.text)


def requests(turns: Sequence[Turn], layout: str, settings: dict, **start: object) -> Iterator[tuple[Case, dict]]:
    """Each case with its request. `rewritten` is a plain system prompt; the other layouts are deliveries."""
    names = sorted(turns[0].texts)
    texts: dict[str, str | None] = {}
    delivery = "auto" if layout == "rewritten" else layout
    live = [Section(name, lambda name=name: texts[name], scope="turn", delivery=delivery) for name in names]
    chat = Prompt([Section("identity", IDENTITY, scope="global"), *live]).start(api="openai-chat", **start)

    def request(messages: list[dict], commit: bool) -> dict:
        if layout != "rewritten":
            return chat.prepare({**settings, "messages": messages}, now=0, commit=commit)
        system = "\n\n".join(filter(None, [IDENTITY, *map(texts.get, names)]))
        return {**settings, "messages": [{"role": "system", "content": system}, *messages]}

    history: list[dict] = []
    for turn in turns:
        texts |= turn.texts
        # Questions stay out of the history, so that no answer is a reminder for a later one.
        for case in turn.cases:
            yield case, request([*history, {"role": "user", "content": case.question}], commit=False)
        history.append({"role": "user", "content": turn.user})
        request(history, commit=True)
        history.append({"role": "assistant", "content": turn.assistant})


def measure(
    ask: Callable[[dict], str], seeds: Iterable[int], layout: str, settings: dict, **start: object
) -> Iterator[Answer]:
    for seed in seeds:
        for case, request in requests(scene(seed), layout, settings, **start):
            yield Answer(case, ask(request))


def percent_right(answers: Sequence[Answer]) -> float:
    return 100 * sum(answer.verdict == "right" for answer in answers) / len(answers)


def row(label: str, answers: Sequence[Answer]) -> str:
    verdicts = Counter(answer.verdict for answer in answers)
    right = Counter((answer.case.kind, answer.case.distance) for answer in answers if answer.verdict == "right")
    by_kind = [" / ".join(str(right[kind, distance]) for distance in DISTANCES) for kind in KINDS]
    total = f"{verdicts['right']} ({percent_right(answers):.1f}%)"
    return f"| {label} | {total} | {verdicts['stale']} | {verdicts['other']} | {' | '.join(by_kind)} |"


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.probe", description=__doc__.partition("\n")[0])
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", default="local")
    parser.add_argument("--route", default="self-hosted", choices=["self-hosted", "direct", "gateway"])
    parser.add_argument("--key-variable", help="the environment variable that holds the API key, if one is needed")
    parser.add_argument("--scenes", type=int, default=SCENES_A_HALF, help="conversations, of six cases each")
    parser.add_argument("--max-tokens", type=int, default=16, help="a reasoning model needs far more")
    parser.add_argument("--layouts", nargs="+", default=LAYOUTS, choices=LAYOUTS)
    parser.add_argument("--tune", action="store_true", help="compare wordings and placements on the tuning half")
    parser.add_argument("--log", type=Path, help="write every answer to this JSON Lines file")
    options = parser.parse_args(arguments)
    if options.scenes not in range(4, REPORT_SEEDS_FROM + 1, 4):
        parser.error(f"--scenes must be a multiple of 4 up to {REPORT_SEEDS_FROM}, so that each kind counts equally.")
    options.key = os.environ.get(options.key_variable) if options.key_variable else "none"
    if not options.key:
        parser.error(f"{options.key_variable} is not set.")
    return options


def main(arguments: Sequence[str] | None = None) -> bool:
    """True unless the default delivery is right over 3 points less often than a rewritten system prompt."""
    options = parse(arguments)
    client = openai.OpenAI(base_url=options.base_url, api_key=options.key)
    settings = {"model": options.model, "temperature": 0, "max_completion_tokens": options.max_tokens}
    first = 0 if options.tune else REPORT_SEEDS_FROM
    runs = {layout: (layout, None) for layout in options.layouts}
    if options.tune:
        runs = {label: run for label, run in TUNING.items() if run[0] in options.layouts}

    def ask(request: dict) -> str:
        return client.chat.completions.create(**request).choices[0].message.content or ""

    print(f"{options.scenes * 6} cases. Right answers by kind are near / far, of {options.scenes * 6 // 8} each.\n")
    print(f"| Layout | Right | Stale | Other | {' | '.join(kind.capitalize() for kind in KINDS)} |\n{'|---' * 8}|")
    scores = {}
    with options.log.open("w", encoding="utf-8") if options.log else nullcontext() as log:
        for label, (layout, profile) in runs.items():
            seeds = range(first, first + options.scenes)
            answers = []
            for answer in measure(ask, seeds, layout, settings, route=options.route, profile=profile):
                answers.append(answer)
                if log:
                    entry = {"layout": label, **vars(answer.case), "answer": answer.text, "verdict": answer.verdict}
                    print(json.dumps(entry), file=log, flush=True)
            scores[label] = percent_right(answers)
            print(row(label, answers), flush=True)
    return scores.get("auto", 100) >= scores.get("rewritten", 0) - TOLERANCE_POINTS


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except (openai.APIError, OSError) as error:
        print(f"The probe stopped: {error}", file=sys.stderr)
        sys.exit(2)
