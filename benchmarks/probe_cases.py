"""Seeded conversations for the probe: sections change, and questions ask for their values."""

import random
import re
from dataclasses import dataclass, field

KINDS = ("changed", "changed back", "withdrawn", "changed lines")
DISTANCES = ("near", "far")
FAR_TURNS = 4  # turns between the last change and the far questions

IDENTITY = "You are a coding assistant. Answer in one short sentence, from the facts that you are given."

PEOPLE = ["Alice", "Bruno", "Carla", "David", "Elena", "Felix", "Grace", "Henry", "Irene", "James", "Karen", "Louis"]
PEOPLE += ["Maria", "Nina", "Oscar", "Peter", "Rosa", "Simon", "Tina", "Victor", "Wendy", "Hugo", "Laura", "Sarah"]
MODULES = ["parser", "router", "cache", "logger", "billing", "search", "upload", "export", "login", "mailer"]
MODULES += ["scheduler", "backup"]

# section: (what it states, its values). They are easy on purpose: a weak baseline would hide what notes cost.
FACTS = {
    "branch": ("branch name", ["maple", "cedar", "birch", "willow", "aspen", "olive"]),
    "reviewer": ("reviewer's name", PEOPLE),
    "region": ("deployment region", ["Dublin", "Tokyo", "Sydney", "Oregon", "Paris", "Mumbai", "Toronto"]),
    "port": ("server port", ["3100", "4250", "5473", "8021", "9644"]),
    "codename": ("release codename", ["Falcon", "Otter", "Panda", "Tiger", "Heron", "Badger"]),
    "theme": ("theme colour", ["green", "purple", "orange", "yellow", "silver", "brown"]),
    "deadline": ("release day", ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]),
    "ticket": ("ticket number", ["417", "582", "936", "264", "751"]),
}

SMALL_TALK = [
    ("I ran the linter and it found nothing.", "Good, the code is clean."),
    ("I wrote a failing test for the bug.", "Good, now the fix can be checked."),
    ("That function was long, so I split it.", "Two short functions are easier to read."),
    ("The slow loop is faster now.", "Nice, that will speed up the tests."),
    ("I put a lock around the counter.", "That should end the race."),
    ("I added a comment about the timeout.", "The next reader will be glad of it."),
    ("The stack trace pointed at a typo.", "Those are the easiest bugs to fix."),
    ("I gave the variable a clearer name.", "That makes the intent plain."),
    ("I deleted the unused helper.", "Good, there is less to maintain."),
    ("The build passes again.", "Then we can move on."),
    ("I made the error message more helpful.", "Users will know what to do now."),
    ("The flaky test depended on the clock.", "A fixed time will make it stable."),
]


@dataclass(frozen=True)
class Case:
    kind: str
    distance: str
    question: str
    latest: str | None  # None once the section is withdrawn
    stale: str

    def judge(self, answer: str) -> str:
        """`stale` if the answer names the superseded value, `right` if it names the latest, else `other`.

        Only the first line counts, so a model earns nothing by copying out every section.
        """
        words = re.findall(r"\w+", answer.strip().partition("\n")[0].casefold())
        if self.stale.casefold() in words:
            return "stale"
        if self.latest is None:
            return "right" if words else "other"
        return "right" if self.latest.casefold() in words else "other"


@dataclass
class Turn:
    """The sections take their new texts; each case is asked in place of `user`; then the script goes on."""

    user: str
    assistant: str
    texts: dict[str, str | None] = field(default_factory=dict)
    cases: list[Case] = field(default_factory=list)


def scene(seed: int) -> list[Turn]:
    """One conversation with three changes, each asked about as it happens (near) and at the end (far)."""
    rng = random.Random(seed)
    turns = [Turn(*exchange) for exchange in rng.sample(SMALL_TALK, 6 + FAR_TURNS)]
    changes = _line_changes(rng, turns[0]) if seed % 4 == 3 else _fact_changes(rng, turns[0], turns[1])
    for turn, (texts, kind, *asked) in zip(turns[2:], changes, strict=False):
        turn.texts = texts
        turn.cases.append(Case(kind, "near", *asked))
        turns[-1].cases.append(Case(kind, "far", *asked))
    return turns


def _fact_changes(rng: random.Random, first: Turn, second: Turn) -> list[tuple]:
    changes = []
    for name, kind in zip(rng.sample(sorted(FACTS), 4), ("changed", "changed back", "withdrawn", None), strict=True):
        subject, values = FACTS[name]
        text, question = f"The {subject} is {{}}.", f"What is our {subject}?"
        old, new = rng.sample(values, 2)
        first.texts[name] = text.format(old)
        if kind == "changed":
            changes.append(({name: text.format(new)}, kind, question, new, old))
        elif kind == "changed back":
            second.texts[name] = text.format(new)
            changes.append(({name: text.format(old)}, kind, question, old, new))
        elif kind == "withdrawn":
            changes.append(({name: None}, kind, question, None, old))
    rng.shuffle(changes)
    return changes


def _line_changes(rng: random.Random, first: Turn) -> list[tuple]:
    people = rng.sample(PEOPLE, len(PEOPLE))
    owners = {module: people.pop() for module in MODULES}

    def texts() -> dict[str, str | None]:
        return {
            "owners": "\n".join(f"The owner of the {module} module is {owner}." for module, owner in owners.items())
        }

    first.texts = texts()
    changes = []
    for module in rng.sample(MODULES, 3):
        old, owners[module] = owners[module], people.pop()
        changes.append((texts(), "changed lines", f"Who is the owner of the {module} module?", owners[module], old))
    return changes
