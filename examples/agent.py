"""A coding agent that reads files, edits them and keeps a todo list, on any Chat Completions endpoint.

    python examples/agent.py --base-url http://127.0.0.1:8080/v1 --root FOLDER "Fix the typo in README.md"

It edits files under FOLDER without asking.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import openai

from warmprompt import Prompt, Section, sections

IDENTITY = "You are a coding agent. Keep your plan in the todo list, and read a file before you edit it."
MAX_FILE_BYTES = 100_000


def tool(name: str, description: str, **parameters: dict) -> dict:
    schema = {"type": "object", "properties": parameters, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


TEXT = {"type": "string"}
TOOLS = [
    tool("read", "Return the text of a file.", path=TEXT),
    tool("edit", "Replace the one place in a file that reads `old` with `new`.", path=TEXT, old=TEXT, new=TEXT),
    tool("todo", "Set the list of steps that remain.", items={"type": "array", "items": TEXT}),
]


class Agent:
    def __init__(self, client: openai.OpenAI, model: str, root: Path, route: str = "self-hosted") -> None:
        self.client, self.model, self.root = client, model, root.resolve()
        self.history: list[dict] = []
        self.steps: list[str] = []
        prompt = Prompt(
            [
                Section("identity", IDENTITY, scope="global"),
                *sections.instruction_files(self.root),  # CLAUDE.md or AGENTS.md, and the rules for touched paths
                Section("todo", self.todo_list, scope="turn"),
            ]
        )
        self.chat = prompt.start(api="openai-chat", route=route)

    def run(self, task: str, max_calls: int = 30) -> str:
        self.history.append({"role": "user", "content": task})
        for _ in range(max_calls):
            request = self.chat.prepare({"model": self.model, "tools": TOOLS, "messages": self.history})
            reply = self.client.chat.completions.create(**request)
            self.chat.record(reply)
            print_usage(reply.usage)

            message = reply.choices[0].message
            self.history.append(message.model_dump(exclude_none=True))
            if not message.tool_calls:
                return message.content or ""
            for call in message.tool_calls:
                result = self.use(call.function.name, call.function.arguments)
                self.history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return f"Stopped after {max_calls} calls."

    def use(self, name: str, arguments: str) -> str:
        """Runs a tool. A failure goes back to the model, which can try again."""
        print(f"  {name} {arguments!r}")
        tools = {"read": self.read, "edit": self.edit, "todo": self.todo}
        if name not in tools:
            return f"Error: the tools are {', '.join(tools)}."
        try:
            return tools[name](**json.loads(arguments))
        except (OSError, TypeError, ValueError) as error:
            return f"Error: {error}"

    def read(self, path: str) -> str:
        file = (self.root / path).resolve()
        if not file.is_relative_to(self.root):
            raise ValueError(f"{path} is outside the project.")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{path} is larger than {MAX_FILE_BYTES} bytes.")
        self.chat.touch(file)
        return file.read_bytes().decode()

    def edit(self, path: str, old: str, new: str) -> str:
        text = self.read(path)
        if text.count(old) != 1:
            raise ValueError(f"`old` occurs {text.count(old)} times in {path}; it must occur once.")
        (self.root / path).write_bytes(text.replace(old, new).encode())
        return "Edited."

    def todo(self, items: list[str]) -> str:
        if not isinstance(items, list):
            raise TypeError("`items` must be a list.")
        self.steps = items
        return "Saved."

    def todo_list(self) -> str | None:
        return "\n".join(["Steps that remain:", *(f"- {step}" for step in self.steps)]) if self.steps else None


def print_usage(usage: openai.types.CompletionUsage | None) -> None:
    if usage and usage.prompt_tokens_details:
        print(f"[{usage.prompt_tokens} tokens sent, {usage.prompt_tokens_details.cached_tokens} cached]")


def main() -> None:
    parser = argparse.ArgumentParser(description="A small coding agent. It edits files without asking.")
    parser.add_argument("task")
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--root", required=True, type=Path, help="the folder that the agent may read and edit")
    parser.add_argument("--model", default="local")
    parser.add_argument("--route", default="self-hosted", choices=["self-hosted", "direct", "gateway"])
    parser.add_argument("--key-variable", help="the environment variable that holds the API key, if one is needed")
    options = parser.parse_args()
    if not options.root.is_dir():
        parser.error(f"{options.root} is not a folder.")
    if not (key := os.environ.get(options.key_variable) if options.key_variable else "none"):
        parser.error(f"{options.key_variable} is not set.")

    client = openai.OpenAI(base_url=options.base_url, api_key=key)
    try:
        print(Agent(client, options.model, options.root, options.route).run(options.task))
    except openai.APIError as error:
        sys.exit(f"{options.base_url}: {error}")


if __name__ == "__main__":
    main()
