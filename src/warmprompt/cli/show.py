"""`warmprompt show`"""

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

from ..errors import PromptError
from ..plain import Json
from ..profiles import Api, Route
from ..prompt import Prompt
from ..report.layout import layout_view
from ..report.terminal import console, printable
from ..sources.agent import coding_agent
from ..sources.disk import real
from ..sources.instructions import Convention, nested_folders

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
        bool, typer.Option("--nested", help="Walk DIR, and touch each folder that has instruction files.")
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
    api: Api = "anthropic" if "claude" in model.lower() else "openai-chat"
    approved = [path.absolute() for path in approve or ()]
    options = {"convention": convention, "excludes": exclude, "approved": approved, "output_style": output_style}
    given: dict[str, Any] = {name: value for name, value in options.items() if value}
    if prompt and given:
        raise PromptError("--convention, --exclude, --approve and --output-style do not apply to your own --prompt.")
    built = _imported(prompt, folder) if prompt else coding_agent(folder, model=model, **given)
    chat = built.start(api=api, route=route)
    chat.touch(*(_in_folder(path, folder) for path in touch or ()), *(nested_folders(folder) if nested else ()))
    limit = {"max_tokens": 1024} if api == "anthropic" else {}
    try:
        request = asyncio.run(
            chat.aprepare({"model": model, **limit, "messages": [{"role": "user", "content": _GREETING}]})
        )
    except Exception as error:
        if not prompt:
            raise
        raise PromptError(" ".join([f"{prompt} failed with {error!r}.", *getattr(error, "__notes__", ())])) from error
    layout = chat.layout()
    if as_json:
        print(
            json.dumps(
                {**asdict(layout), "events": [event._asdict() for event in layout.events], "request": request}, indent=2
            )
        )
    elif text:
        print(printable(_text_of(request)))
    else:
        _print(*layout_view(layout), *([] if prompt or nested else ["", _NOT_WALKED]))
    if (strict and layout.problems) or (check and any(problem.severity == "error" for problem in layout.problems)):
        raise typer.Exit(1)


def _print(*parts: RenderableType) -> None:
    out, view = console(), Group(*parts)
    if out.is_terminal:
        out.print(view)
        return
    with out.capture() as padded:
        out.print(view)
    print(*(line.rstrip(" ") for line in padded.get().split("\n")), sep="\n", end="")


def _in_folder(path: Path, folder: Path) -> Path:
    """A shell completes `repo/src/a.py`, where `src/a.py` is meant."""
    completed = not (folder / path).exists() and path.exists() and real(path).is_relative_to(real(folder))
    return real(path) if completed else path


def _imported(name: str, folder: Path) -> Prompt:
    if ":" not in name:
        raise PromptError(f"--prompt {name} needs the form MODULE:NAME, such as agent.prompts:PROMPT.")
    sys.path[:0] = [str(folder.resolve()), str(Path.cwd())]
    try:
        found = pkgutil.resolve_name(name)
        found = found() if callable(found) else found
    except Exception as error:  # the user's module can raise anything
        raise PromptError(f"--prompt {name} cannot be loaded: {error!r}.") from error
    if not isinstance(found, Prompt):
        raise PromptError(f"--prompt {name} is a {type(found).__name__}, not a Prompt.")
    return found


def _text_of(request: Json) -> str:
    contents = [request.get("system", []), *(message["content"] for message in request["messages"])]
    texts = [
        text for each in contents for text in ([each] if isinstance(each, str) else [part["text"] for part in each])
    ]
    before, _, after = "\n\n".join(text.strip("\n") for text in texts).rpartition(_GREETING)
    return "\n\n".join(filter(None, (before.strip("\n"), after.strip("\n"))))
