"""Modelled input cost of common applications through `wrap`, as a multiple of their own best setting.

    python -m benchmarks.application_costs [--only retrieval] [--seeds 1 2 3] [--calls 600]

The first table has the means of the seeds, and the second their best and worst single runs. It fails if any run costs
over 1.04 times as much as it does as written.
"""

import json
import logging
import sys
from collections import defaultdict
from collections.abc import Sequence
from statistics import mean
from typing import NamedTuple

import httpx2

from warmprompt import MemoryStore, wrap

from .applications import APPLICATIONS, Call, traffic_of
from .arguments import parser_for
from .providers import MODELS, Claude, Gpt, Setting

MOST = 1.04
CALLS = 150


class Result(NamedTuple):
    application: str
    model: str
    seed: int
    setting: Setting
    with_id: float
    without_id: float


def new_provider(model: str) -> Claude | Gpt:
    _, provider, model_id = MODELS[model]
    return provider(model_id)


def as_written(model: str, calls: Sequence[Call], setting: Setting) -> float:
    provider = new_provider(model)
    for call in calls:
        provider.bill(provider.request(call, setting), call.time)
    return provider.cost


def through_wrap(provider: Claude | Gpt, calls: Sequence[Call], setting: Setting, *, has_id: bool) -> float:
    """Send the calls through the provider's own SDK, wrapped with default settings and no habits yet."""
    call = calls[0]  # the one under way

    def answer(request: httpx2.Request) -> httpx2.Response:
        usage = provider.bill(json.loads(request.content), call.time)
        return httpx2.Response(200, json=provider.response(call.reply, usage))

    client = wrap(
        provider.client(httpx2.Client(transport=httpx2.MockTransport(answer), trust_env=False)),
        conversation=lambda: call.conversation if has_id else None,
        route=provider.route,
        store=MemoryStore(),
        clock=lambda: call.time,
        strict=True,
    )
    for call in calls:
        provider.send(client, provider.request(call, setting))
    return provider.cost


def compare(application: str, model: str, *, call_count: int, seed: int) -> Result:
    calls = traffic_of(application, call_count, seed)
    costs = {setting: as_written(model, calls, setting) for setting in new_provider(model).settings}
    best = min(costs, key=costs.get)
    return Result(
        application=application,
        model=model,
        seed=seed,
        setting=best,
        with_id=through_wrap(new_provider(model), calls, best, has_id=True) / costs[best],
        without_id=through_wrap(new_provider(model), calls, best, has_id=False) / costs[best],
    )


def print_extremes(results: Sequence[Result]) -> None:
    by_kind = defaultdict(list)
    for result in results:
        kind = MODELS[result.model][0]
        by_kind[kind, "with an id"].append((result.with_id, result.application))
        by_kind[kind, "no id"].append((result.without_id, result.application))
    print("\n| Kind of model | Calls | Best | Worst |\n|---|---|---|---|")
    for (kind, naming), ratios in by_kind.items():
        extremes = (f"{ratio:.2f} ({application})" for ratio, application in (min(ratios), max(ratios)))
        print(f"| {kind} | {naming} | {' | '.join(extremes)} |")


def main(only: Sequence[str], calls: int, seeds: Sequence[int]) -> bool:
    logging.getLogger("warmprompt").setLevel(logging.ERROR)
    print(f"Modelled cost of {calls} calls through wrap, as a multiple of the best as written: with an id / with none.")
    print(f"\n| Application | {' | '.join(MODELS)} |\n{'|---' * (len(MODELS) + 1)}|")
    results = []
    for application in only:
        cells = []
        for model in MODELS:
            runs = [compare(application, model, call_count=calls, seed=seed) for seed in seeds]
            cells.append(f"{mean(run.with_id for run in runs):.2f} / {mean(run.without_id for run in runs):.2f}")
            results += runs
        print(f"| {application} | {' | '.join(cells)} |", flush=True)
    print_extremes(results)
    dearer = [result for result in results if max(result.with_id, result.without_id) > MOST]
    for result in dearer:
        ratios = f"{result.with_id:.3f} / {result.without_id:.3f}"
        print(f"Over {MOST}: {result.application} on {result.model}, seed {result.seed}: {ratios} ({result.setting})")
    return not dearer


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", default=list(APPLICATIONS), choices=APPLICATIONS, metavar="APPLICATION")
    parser.add_argument("--calls", type=int, default=CALLS, help="of each application")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], metavar="SEED")
    options = parser.parse_args()
    if options.calls < 1:
        parser.error("--calls must be at least 1.")
    sys.exit(not main(**vars(options)))
