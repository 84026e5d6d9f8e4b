"""`warmprompt show`: prepares a first request for a repository, and prints its layout."""

from __future__ import annotations

import asyncio
import json
import pkgutil
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from rich.console import Group, RenderableType

from ..conversation.reports.layout import Layout
from ..errors import PromptError
from ..plain import Json
from ..profiles import Api, Route
from ..prompt import Prompt
from ..report.layout import layout_view
from ..report.terminal import console, printable
from ..sources.agent import coding_agent
from ..sources.conventions import Convention
from ..sources.disk import real
from ..sources.touched import nested_folders

_GREETING = "Hello."
_NOT_WALKED = "Subfolders are not searched. --nested lists and checks their files too."


def show(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The repository.")] = Path(),
    prompt: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="Your own Prompt, or a function that returns one.")
    ] = None,
    model: Annotated[str, typer.Option(metavar="M", help="The model to lay the request out for.")] = "claude-opus-5-5",
    route: Annotated[Route, typer.Option(help="Who serves the model.")] = "direct",
    touch: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="Act as if the agent had opened this file of DIR.")
    ] = None,
    nested: Annotated[
        bool, typer.Option("--nested", help="Walk DIR, and touch each folder with instructions or skills.")
    ] = False,
    convention: Annotated[
        Convention | None,
        typer.Option(metavar="NAME", help=f"Whose files are read: {', '.join(get_args(Convention))}."),
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Leave these files out.")] = None,
    approve: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="Allow imports and links to this place outside DIR.")
    ] = None,
    output_style: Annotated[str | None, typer.Option(metavar="NAME", help="Add this output style.")] = None,
    text: Annotated[bool, typer.Option("--text", help="Print the prompt's text.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the layout and the request as JSON.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if there is an error to mend.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Like --check, and a warning fails too.")] = False,
) -> None:
    """Show a prompt's zones, sections, tokens, breakpoints and instruction files."""
    approved = [path.absolute() for path in approve or ()]
    options = {"convention": convention, "excludes": exclude, "approved": approved, "output_style": output_style}
    given: dict[str, Any] = {name: value for name, value in options.items() if value}
    if prompt and given:
        raise PromptError("--convention, --exclude, --approve and --output-style do not apply to your own --prompt.")
    built = _import_prompt(prompt, folder) if prompt else coding_agent(folder, model=model, **given)

    api: Api = "anthropic" if "claude" in model.lower() else "openai-chat"
    chat = built.start(api=api, route=route)
    for path in touch or ():
        chat.touch(_path_to_touch(path, folder))
    if nested:
        chat.touch(*nested_folders(folder))
    try:
        request = asyncio.run(chat.aprepare(_first_request(model, api)))
    except Exception as error:  # the sections of the user's own prompt can raise anything
        if not prompt:
            raise
        notes = getattr(error, "__notes__", ())
        raise PromptError(" ".join([f"{prompt} failed with {error!r}.", *notes])) from error

    layout = chat.layout()
    if as_json:
        print(_json_report(layout, request))
    elif text:
        print(printable(_prompt_text(request)))
    else:
        view = list(layout_view(layout))
        if not prompt and not nested:
            view += ["", _NOT_WALKED]
        _print_view(view)

    has_error = any(problem.severity == "error" for problem in layout.problems)
    if (check and has_error) or (strict and layout.problems):
        raise typer.Exit(1)


def _first_request(model: str, api: Api) -> Json:
    messages = [{"role": "user", "content": _GREETING}]
    if api == "anthropic":
        return {"model": model, "max_tokens": 1024, "messages": messages}
    return {"model": model, "messages": messages}


def _json_report(layout: Layout, request: Json) -> str:
    events = [event._asdict() for event in layout.events]
    return json.dumps({**asdict(layout), "events": events, "request": request}, indent=2)


def _print_view(view: list[RenderableType]) -> None:
    """Print the view. In a pipe or a file, leave out the spaces that pad each line."""
    out = console()
    if out.is_terminal:
        out.print(Group(*view))
        return
    with out.capture() as padded:
        out.print(Group(*view))
    lines = [line.rstrip(" ") for line in padded.get().split("\n")]
    print("\n".join(lines), end="")


def _path_to_touch(path: Path, folder: Path) -> Path:
    """Take `path` as relative to `folder`, or else as the shell completed it: `repo/src/a.py` for `src/a.py`."""
    if (folder / path).exists():
        return path
    if path.exists() and real(path).is_relative_to(real(folder)):
        return real(path)
    return path


def _import_prompt(name: str, folder: Path) -> Prompt:
    """Import the `Prompt` that `MODULE:NAME` names, or call the function of that name for one."""
    if ":" not in name:
        raise PromptError(f"--prompt {name} needs the form MODULE:NAME, such as agent.prompts:PROMPT.")
    sys.path[:0] = [str(folder.resolve()), str(Path.cwd())]
    try:
        found = pkgutil.resolve_name(name)
        if callable(found):
            found = found()
    except Exception as error:  # the user's module can raise anything
        raise PromptError(f"--prompt {name} cannot be loaded: {error!r}.") from error
    if not isinstance(found, Prompt):
        raise PromptError(f"--prompt {name} is a {type(found).__name__}, not a Prompt.")
    return found


def _prompt_text(request: Json) -> str:
    """Return all the text of a request, less the greeting that stands in for the user's message."""
    contents = [request.get("system", [])]
    contents += [message["content"] for message in request["messages"]]
    texts = []
    for content in contents:
        if isinstance(content, str):
            texts.append(content)
        else:
            texts += [block["text"] for block in content]
    whole = "\n\n".join(text.strip("\n") for text in texts)
    before, _, after = whole.rpartition(_GREETING)
    halves = [before.strip("\n"), after.strip("\n")]
    return "\n\n".join(half for half in halves if half)
