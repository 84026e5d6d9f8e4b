"""Seeded conversations for the probe: sections change, and questions ask for their values."""

import random
import re
from dataclasses import dataclass, field, replace

SMALL_KINDS = ("changed", "changed back", "withdrawn", "changed lines")
LARGE_KINDS = ("large, edited", "large, replaced")
KINDS = SMALL_KINDS + LARGE_KINDS
SCENES_A_ROUND = 6  # so many seeds in a row have each kind equally often
LARGE_LINES = (28, 60)  # of a large section, in alternate rounds: about 240 and 520 tokens
DISTANCES = ("near", "far")
CHANGING = slice(2, 5)  # the turns that bring the changes which are asked about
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

CONVENTIONS = [
    convention.format(module)
    for module in MODULES
    for convention in (
        "Keep the {} module under test.",
        "Log each error in the {} module.",
        "Document the options of the {} module.",
        "Use type hints in the {} module.",
        "Avoid global state in the {} module.",
        "Profile the {} module before you tune it.",
        "Remove dead code from the {} module.",
        "Check all input to the {} module.",
        "Keep functions short in the {} module.",
        "Sort the imports of the {} module.",
    )
]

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
    round_number, place = divmod(seed, SCENES_A_ROUND)
    lines = LARGE_LINES[round_number % len(LARGE_LINES)]
    if place == 1:
        _change_owners(rng, turns)
    elif place == 3:
        _edit_page(rng, turns, lines)
    elif place == 5:
        _replace_page(rng, turns, lines)
    else:
        _change_facts(rng, turns)
    return turns


def _ask_near_and_far(turn: Turn, last: Turn, case: Case) -> None:
    turn.cases.append(case)
    last.cases.append(replace(case, distance="far"))


def _statement(name: str, value: str) -> str:
    return f"The {FACTS[name][0]} is {value}."


def _case(kind: str, name: str, latest: str | None, stale: str) -> Case:
    return Case(kind, "near", f"What is our {FACTS[name][0]}?", latest, stale)


def _change_facts(rng: random.Random, turns: list[Turn]) -> None:
    """Four sections of one line. One changes, one changes back, one is withdrawn and one stays."""
    steady, *names = rng.sample(sorted(FACTS), 4)
    turns[0].texts[steady] = _statement(steady, rng.choice(FACTS[steady][1]))
    kinds = rng.sample(["changed", "changed back", "withdrawn"], 3)
    for turn, name, kind in zip(turns[CHANGING], names, kinds, strict=True):
        stale, latest = rng.sample(FACTS[name][1], 2)
        turns[0].texts[name] = _statement(name, latest if kind == "changed back" else stale)
        if kind == "changed back":
            turns[1].texts[name] = _statement(name, stale)
        if kind == "withdrawn":
            latest = None
        turn.texts[name] = latest and _statement(name, latest)
        _ask_near_and_far(turn, turns[-1], _case(kind, name, latest, stale))


def _change_owners(rng: random.Random, turns: list[Turn]) -> None:
    """A section of twelve lines that look alike, of which one changes at a time."""
    people = rng.sample(PEOPLE, len(PEOPLE))
    owners = {module: people.pop() for module in MODULES}

    def text() -> str:
        return "\n".join(f"The owner of the {module} module is {owner}." for module, owner in owners.items())

    turns[0].texts["owners"] = text()
    for turn, module in zip(turns[CHANGING], rng.sample(MODULES, 3), strict=True):
        stale, owners[module] = owners[module], people.pop()
        turn.texts["owners"] = text()
        question = f"Who is the owner of the {module} module?"
        _ask_near_and_far(turn, turns[-1], Case("changed lines", "near", question, owners[module], stale))


def _edit_page(rng: random.Random, turns: list[Turn], lines: int) -> None:
    """A large section with three facts among its lines, of which one changes at a time."""
    values = {name: rng.sample(FACTS[name][1], 2) for name in rng.sample(sorted(FACTS), 3)}
    page = rng.sample(CONVENTIONS, lines)
    places = dict(zip(values, rng.sample(range(lines), 3), strict=True))
    for name, (stale, _) in values.items():
        page[places[name]] = _statement(name, stale)
    turns[0].texts["page"] = "\n".join(page)
    for turn, (name, (stale, latest)) in zip(turns[CHANGING], values.items(), strict=True):
        page[places[name]] = _statement(name, latest)
        turn.texts["page"] = "\n".join(page)
        _ask_near_and_far(turn, turns[-1], _case("large, edited", name, latest, stale))


def _replace_page(rng: random.Random, turns: list[Turn], lines: int) -> None:
    """A large section that is replaced whole three times, as by a search. Each version has other values."""
    values = {name: rng.sample(FACTS[name][1], 4) for name in rng.sample(sorted(FACTS), 3)}
    page: list[str] = []
    for version, turn in enumerate([turns[0], *turns[CHANGING]]):
        page = rng.sample([line for line in CONVENTIONS if line not in page], lines)
        for name, place in zip(values, rng.sample(range(lines), 3), strict=True):
            page[place] = _statement(name, values[name][version])
        turn.texts["page"] = "\n".join(page)
    for version, (turn, name) in enumerate(zip(turns[CHANGING], values, strict=True), 1):
        turn.cases.append(_case("large, replaced", name, values[name][version], values[name][version - 1]))
        at_the_end = _case("large, replaced", name, values[name][-1], values[name][-2])
        turns[-1].cases.append(replace(at_the_end, distance="far"))
