"""Whole prompts: the coding agent's, with the precedence of its sources, and a sub-agent's."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import date, datetime
from pathlib import Path

from .. import sections
from ..errors import PromptError
from ..profiles import profile_for
from ..prompt import Prompt
from ..section import DEFAULT_PRIORITY, Precedence, Section
from .conventions import Convention
from .disk import Disk, StrPath, UnreadableError, as_strings, project_folder
from .skills import DEFAULT_WINDOW

#: Above any ordinary priority, so that sections which are added later still come before the append prompt.
APPEND_PRIORITY = 1000
_DEFAULTS: tuple[Callable[[], Section], ...] = (
    sections.identity,
    sections.system_rules,
    sections.task_guidance,
    sections.tool_guide,
    sections.style,
    sections.critical_reminder,
    sections.language,
    sections.diagnostics,
    sections.ide_selection,
    sections.open_files,
    sections.memory,
    sections.recalled_memory,
    sections.conversation_notes,
    sections.mcp_instructions,
    sections.todo,
    sections.token_budget,
)


def coding_agent(
    root: StrPath,
    *,
    home: StrPath | None = None,
    system_dir: StrPath | None = None,
    override: str | None = None,
    coordinator: str | None = None,
    agent: str | None = None,
    proactive: bool = False,
    custom: str | None = None,
    append: str | None = None,
    append_file: StrPath | None = None,
    model: str | None = None,
    output_style: str | None = None,
    convention: Convention = "claude-md-or-agents-md",
    excludes: Iterable[str] = (),
    approved: Iterable[StrPath] = (),
    clock: Callable[..., date | float] = datetime.now,
    budget: float | None = None,
) -> Prompt:
    """A coding agent's prompt for the project in `root`.

    Live values come from each conversation's context, under the section's name: `todo`, `permission_mode`,
    `mcp_instructions` and so on. To change a section, use `with_sections` and `warmprompt.sections`.

    Args:
        root: The agent's working directory.
        home: The user's home folder.
        system_dir: The managed folder. The default is $WARMPROMPT_SYSTEM_DIR, else the platform's.
        override: Replaces everything.
        coordinator: Replaces everything, unless there is an override.
        agent: Replaces the default sections and `custom`. Permission mode and deny rules stay.
        proactive: The agent's prompt follows the default sections and replaces nothing.
        custom: Follows the default sections and a proactive agent's prompt.
        append: Comes last in the head.
        append_file: A file to take `append` from.
        model: The model's name, which the agent is told. Its window sets the room for the listing of skills.
        output_style: The name of a style in `.claude/output-styles`.
        convention: Whether CLAUDE.md, AGENTS.md or both are read, and by whose rules.
        excludes: Globs of instruction files and skills to leave out.
        approved: Files and folders outside the project that its files may import or link to.
        clock: Gives the date.
        budget: Tokens for the sections, or up to 1 a share of the model's window.
    """
    root = project_folder(root)
    if append and append_file:
        raise PromptError("Give append or append_file, not both.")
    if append_file:
        append = _read_append_file(append_file)
    given = _given_texts(override=override, coordinator=coordinator, agent=agent, custom=custom, append=append)
    precedence = _precedence(list(given), proactive)

    chosen: list[Section] = []
    if precedence.winner in ("default", "agent"):
        chosen += [sections.permission_mode(), sections.deny_rules()]
    if precedence.winner == "default":
        approved = as_strings(approved)
        excludes = as_strings(excludes)
        window = profile_for(model, "anthropic").window if model else DEFAULT_WINDOW
        chosen += [
            *(make() for make in _DEFAULTS),
            *sections.instruction_files(
                root, home=home, system_dir=system_dir, convention=convention, excludes=excludes, approved=approved
            ),
            *sections.skill_listings(
                root,
                home=home,
                system_dir=system_dir,
                convention=convention,
                window=window,
                excludes=excludes,
                approved=approved,
            ),
            sections.date(clock),
            sections.environment(root, model=model),
            sections.project_structure(root),
            sections.git(root),
        ]
        if output_style:
            chosen.append(sections.output_style(output_style, root, home=home, approved=approved))
    for name, text in given.items():
        if name == precedence.winner:
            chosen.append(Section(name, text, scope="global", priority=0, required=True))
        elif name not in precedence.displaced:
            after = [section.name for section in chosen if section.trusted]
            priority = APPEND_PRIORITY if name == "append" else DEFAULT_PRIORITY
            chosen.append(Section(name, text, scope="conversation", priority=priority, after=after, required=True))
    return Prompt(chosen, budget=budget, precedence=precedence)


def sub_agent(
    prompt: str | Prompt, root: StrPath, *, tools: Iterable[str], model: str, env: Iterable[str] = ()
) -> Prompt:
    """A sub-agent's prompt, plus its working directory, tools, model and the environment variables named in `env`.

    Text is taken as an agent's prompt, so the permission mode and deny rules of the context come with it.
    """
    if isinstance(prompt, str) and prompt.strip():
        prompt = coding_agent(root, agent=prompt)
    if not isinstance(prompt, Prompt):
        raise PromptError(f"A sub-agent needs instructions, as text or as a Prompt, not {prompt!r}.")
    return prompt.with_sections(sections.environment(root, model=model, tools=tools, env=env))


def _given_texts(**texts: str | None) -> dict[str, str]:
    """Check that each argument is text, and keep those that are not blank."""
    for name, text in texts.items():
        if not isinstance(text, str | None):
            raise PromptError(f"{name}= takes text, not a {type(text).__name__}; add a Section with with_sections().")
    return {name: text for name, text in texts.items() if text and text.strip()}


def _precedence(given: list[str], proactive: bool) -> Precedence:
    """Choose the winning source. `given` names those that have text, the strongest first."""
    if given and given[0] in ("override", "coordinator"):
        return Precedence(given[0], ("default", *given[1:]))
    if "agent" in given and not proactive:
        displaced = ("default", "custom") if "custom" in given else ("default",)
        return Precedence("agent", displaced)
    return Precedence("default")


def _read_append_file(path: StrPath) -> str:
    try:
        return Disk().read(Path(path)).strip()
    except UnreadableError as error:
        raise PromptError(f"append_file {str(path)!r}: {error}.") from None
