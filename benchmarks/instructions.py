"""Start-up must not depend on the size of the repository, and must grow linearly with the number of rule files."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

from warmprompt.section import FileSection
from warmprompt.sections import instruction_files
from warmprompt.sources.agent import coding_agent

from .arguments import parser_for

RULE = "# Rule {n}\n\n<!-- owner: @team -->\n" + "- Keep `@decorated` functions of kind {n} short; ask @someone.\n" * 20
TOUCHED = ("src/p0/f0.py",)


def project(root: Path, *, sources: int, rules: int) -> Path:
    (root / ".claude/rules").mkdir(parents=True)
    (root / "CLAUDE.md").write_text("Run the tests.\n", encoding="utf-8")
    for n in range(rules):
        scope = f'---\npaths: "src/p{n}/**/*.py"\n---\n' if n % 2 else ""
        (root / f".claude/rules/r{n}.md").write_text(scope + RULE.format(n=n), encoding="utf-8")
    for n in range(sources):
        if n % 100 == 0:
            folder = root / f"src/p{n // 100}"
            folder.mkdir(parents=True)
            (folder / "f0.py").touch()
        else:
            os.link(folder / "f0.py", folder / f"f{n}.py")  # as much to walk as new files, and quicker to make
    return root


def best_ms(*jobs: Callable[[], object]) -> list[float]:
    """The least CPU time of seven runs of each job, taken in turns."""

    def once(job: Callable[[], object]) -> float:
        start = time.process_time()
        job()
        return (time.process_time() - start) * 1000

    return [min(times) for times in zip(*([once(job) for job in jobs] for _ in range(7)), strict=True)]


def one_more_path(path_rules: FileSection, before: int) -> Callable[[], object]:
    touched, fresh = tuple(f"src/q{n % 50}/f{n}.py" for n in range(before)), count()
    return lambda: path_rules.watch((*touched, f"src/new{next(fresh)}.py"))


def main() -> bool:
    with tempfile.TemporaryDirectory() as name:
        base = Path(name)
        places = {"home": base / "home", "system_dir": base / "system"}

        def start_up(label: str, sources: int, rules: int) -> Callable[[], object]:
            root = project(base / label, sources=sources, rules=rules)
            return lambda: coding_agent(root, **places).render()

        small, large, few, many = best_ms(
            start_up("small", 1000, 10),
            start_up("large", 100_000, 10),
            start_up("few", 0, 50),
            start_up("many", 0, 500),
        )
        both = instruction_files(base / "many", **places)
        (watch,) = best_ms(lambda: [section.watch(TOUCHED) for section in both])
        early, late = best_ms(one_more_path(both[1], 100), one_more_path(both[1], 1060))
    print(f"start-up, 1,000 and 100,000 source files: {small:.0f} and {large:.0f} ms, {large / small:.2f}x (under 1.5)")
    print(f"start-up, 50 and 500 rule files: {few:.0f} and {many:.0f} ms, {many / few:.1f}x (under 13)")
    print(f"check for changes, 500 rule files: {watch:.1f} ms, {watch / many:.3f} of start-up (under 0.1)")
    print(f"one more path after 100 and 1,060: {early:.0f} and {late:.0f} ms, {late / early:.1f}x (under 4)")
    return large / small < 1.5 and many / few < 13 and watch / many < 0.1 and late / early < 4


if __name__ == "__main__":
    parser_for(__doc__).parse_args()
    sys.exit(not main())
