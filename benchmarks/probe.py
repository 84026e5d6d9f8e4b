"""Does a model answer with the latest value of a prompt that changes? Asks any Chat Completions endpoint.

    python -m benchmarks.probe --base-url http://127.0.0.1:8080/v1

rewritten     a plain system prompt, written anew for each call
sections      the same texts as declared sections, with default settings
wrap          the plain system prompt through `wrap`, in a process's first conversation
wrap-learned  the same after three earlier conversations
wrap-no-id    as wrap-learned, with no conversation id
append        sections with delivery="append", which leaves old values in view

It fails if a default is right over 3 points less often than `rewritten`. Equal requests are sent only once.
"""

import argparse
import json
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from math import sqrt
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple

import openai

from benchmarks.arguments import parser_for
from benchmarks.probe_cases import KINDS, SCENES_A_ROUND, Case, scene
from benchmarks.probe_requests import LAYOUTS, requests

TOLERANCE_POINTS = 3
BASELINE, OPT_IN = "rewritten", "append"


class Answer(NamedTuple):
    layout: str
    seed: int
    case: Case
    text: str
    is_as_written: bool  #: The request equals the baseline's.

    @property
    def verdict(self) -> str:
        return self.case.judge(self.text)


def measure(
    ask: Callable[[dict], str], seeds: Iterable[int], layouts: Iterable[str], settings: dict, route: str
) -> Iterator[Answer]:
    ask_once = cache(lambda body: ask(json.loads(body)))
    for seed in seeds:
        turns = scene(seed)
        written = [request for _, request in requests(turns, BASELINE, settings, route)]
        for layout in layouts:
            for (case, request), plain in zip(requests(turns, layout, settings, route), written, strict=True):
                text = ask_once(json.dumps(request, sort_keys=True))
                yield Answer(layout, seed, case, text, is_as_written=request == plain)


def percent_right(answers: Sequence[Answer]) -> float:
    return 100 * sum(answer.verdict == "right" for answer in answers) / len(answers)


def difference(answers: Sequence[Answer], baseline: Sequence[Answer]) -> tuple[float, float]:
    """Points above the baseline, and half the width of their 95% interval. Cases of one scene are not independent."""
    gaps = [
        percent_right([each for each in answers if each.seed == seed])
        - percent_right([each for each in baseline if each.seed == seed])
        for seed in {answer.seed for answer in answers}
    ]
    return mean(gaps), 1.96 * stdev(gaps) / sqrt(len(gaps))


def report(answers: Sequence[Answer]) -> bool:
    """Print the table, and say whether every default meets the target."""
    by_layout = defaultdict(list)
    for answer in answers:
        by_layout[answer.layout].append(answer)
    baseline, holds = by_layout[BASELINE], True
    print(
        f"{len(baseline)} cases. The last columns are right answers by kind, of {len(baseline) // len(KINDS)} each.\n"
    )
    columns = ["Layout", "Not as written", "Right", "Points", "Stale", *map(str.capitalize, KINDS)]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for layout, own in by_layout.items():
        right = Counter(answer.case.kind for answer in own if answer.verdict == "right")
        points, margin = difference(own, baseline)
        holds &= layout == OPT_IN or points >= -TOLERANCE_POINTS
        cells = [
            layout,
            sum(not answer.is_as_written for answer in own),
            f"{right.total()} ({percent_right(own):.1f}%)",
            "" if layout == BASELINE else f"{points:+.1f} ±{margin:.1f}",
            sum(answer.verdict == "stale" for answer in own),
            *(right[kind] for kind in KINDS),
        ]
        print(f"| {' | '.join(map(str, cells))} |")
    return holds


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = parser_for(__doc__)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", default="local")
    parser.add_argument("--route", default="self-hosted", choices=["self-hosted", "direct", "gateway"])
    parser.add_argument("--key-variable", help="the environment variable that holds the API key, if one is needed")
    parser.add_argument("--scenes", type=int, default=8 * SCENES_A_ROUND, help="conversations, of six cases each")
    parser.add_argument("--first-seed", type=int, default=0, help="tune on other seeds than those that you report")
    parser.add_argument("--max-tokens", type=int, default=16, help="a reasoning model needs far more")
    parser.add_argument("--layouts", nargs="+", default=list(LAYOUTS), choices=LAYOUTS, metavar="LAYOUT")
    parser.add_argument("--log", type=Path, help="write every answer to this JSON Lines file")
    options = parser.parse_args(arguments)
    if options.scenes <= 0 or options.scenes % SCENES_A_ROUND:
        parser.error(f"--scenes must be a positive multiple of {SCENES_A_ROUND}, so that each kind counts equally.")
    options.key = os.environ.get(options.key_variable) if options.key_variable else "none"
    if not options.key:
        parser.error(f"{options.key_variable} is not set.")
    return options


def main(arguments: Sequence[str] | None = None) -> bool:
    options = parse(arguments)
    client = openai.OpenAI(base_url=options.base_url, api_key=options.key)
    settings = {"model": options.model, "temperature": 0, "max_completion_tokens": options.max_tokens}
    seeds = range(options.first_seed, options.first_seed + options.scenes)
    layouts = list(dict.fromkeys([BASELINE, *options.layouts]))

    def ask(request: dict) -> str:
        return client.chat.completions.create(**request).choices[0].message.content or ""

    answers = []
    with options.log.open("w", encoding="utf-8") if options.log else nullcontext() as log:
        for answer in measure(ask, seeds, layouts, settings, options.route):
            answers.append(answer)
            if log:
                entry = answer._asdict() | {"case": vars(answer.case), "verdict": answer.verdict}
                print(json.dumps(entry), file=log, flush=True)
    return report(answers)


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except (openai.APIError, OSError) as error:
        print(f"The probe stopped: {error}", file=sys.stderr)
        sys.exit(2)
