"""Random stories: steps of a machine, each drawn from a seed alone, so that every run sees the same ones.

WARMPROMPT_SEEDS=100:400 runs those seeds on each target instead of the usual few.
"""

import inspect
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from random import Random

from properties.targets import TARGETS


def one_of(*choices):
    return lambda random: random.choice(choices)


@dataclass(frozen=True)
class Stories:
    machine: type  # its public methods are the rules, and `begin` comes first
    draws: Mapping  # how each parameter of a rule is drawn
    usual_rule: str  # which every story may use
    steps: int

    def story(self, seed):
        """Steps from a few of the rules, so that each pair of them often meets."""
        random = Random(seed)
        rules = [name for name in vars(self.machine) if not name.startswith("_") and name != "begin"]
        rules = [*random.sample(rules, random.randrange(3, len(rules))), self.usual_rule]
        steps = []
        for rule in ("begin", *random.choices(rules, k=self.steps)):
            _, *parameters = inspect.signature(getattr(self.machine, rule)).parameters
            steps.append((rule, {name: self.draws[name](random) for name in parameters}))
        return steps

    def play(self, target, steps):
        machine = self.machine(TARGETS[target])
        for rule, arguments in steps:
            getattr(machine, rule)(**arguments)
        return machine.seen

    def failure(self, target, steps):
        try:
            self.play(target, steps)
        except Exception as error:
            return str(error)[:12]
        return None

    def shortened(self, target, steps):
        first = self.failure(target, steps)
        for index in range(len(steps) - 1, 0, -1):
            if self.failure(target, fewer := steps[:index] + steps[index + 1 :]) == first:
                steps = fewer
        return steps

    def census(self, api, count):
        """Play so many stories on an API, and count what happened in them."""
        targets, seen = [name for name, target in TARGETS.items() if target.api == api], Counter()
        seeds = range(-(-count // len(targets)))
        if chosen := os.environ.get("WARMPROMPT_SEEDS"):
            seeds = range(*map(int, chosen.split(":")))
        for target, seed in product(targets, seeds):
            steps = self.story(f"{target} {seed}")
            try:
                seen += self.play(target, steps)
            except Exception as error:
                shortest = map(str, self.shortened(target, steps))
                error.add_note("\n".join([f"{target}, seed {seed}, also fails as:", *shortest]))
                raise
        return seen
