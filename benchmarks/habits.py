"""The memory that habits take after very many different prompts, and the time of a call then against at first."""

import gc
import random
import resource
import sys
from statistics import median
from time import process_time

import anthropic

from warmprompt import MemoryStore, wrap

from .arguments import parser_for
from .filler import filler
from .wrap import mocked

PROMPTS, WARM_UP, ROUNDS = 100_000, 200, 300
MOST_MEGABYTES, MOST_SLOWER = 50, 1.1  # the tenth is for noise
WORDS = filler(20, random.Random(0))


def ask(client, number):
    """Send a prompt of 30 lines that shares none with any other. Every tenth is sent twice."""
    system = "\n".join(f"Rule {line} of prompt {number}: {WORDS}" for line in range(30))
    for turn in range(1 if number % 10 else 2):
        question = {"role": "user", "content": f"Question {turn} for prompt {number}."}
        client.messages.create(model="claude-sonnet-4-6", max_tokens=9, system=system, messages=[question])


def peak_megabytes():
    per_megabyte = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / per_megabyte


def timed(client, number):
    start = process_time()
    ask(client, number)
    return process_time() - start


def main(prompts: int) -> bool:
    bare = mocked(anthropic.Anthropic)
    worn, fresh = (wrap(bare, route="direct", store=MemoryStore()) for _ in range(2))
    for number in range(WARM_UP):
        ask(fresh, -number)
    gc.collect()
    before = peak_megabytes()
    for number in range(prompts):
        ask(worn, number)
    growth = peak_megabytes() - before
    pairs = range(prompts, prompts + 20 * ROUNDS, 20)
    ratio = median(timed(worn, number + 1) / timed(fresh, number + 11) for number in pairs)
    print(f"After {prompts:,} prompts the process has grown by {growth:.0f} MB (< {MOST_MEGABYTES}).")
    print(f"A call then takes {ratio:.2f} times as long as with a new store (<= {MOST_SLOWER}).")
    return growth < MOST_MEGABYTES and ratio <= MOST_SLOWER


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--prompts", type=int, default=PROMPTS)
    sys.exit(not main(parser.parse_args().prompts))
