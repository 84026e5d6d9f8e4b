"""One module for each API: a request to blocks, notes and markers into a request, usage out of a response."""

from __future__ import annotations

from ..errors import PromptError
from .anthropic import Anthropic
from .base import Wire
from .bedrock import Bedrock
from .chat import Chat
from .gemini import Gemini
from .responses import Responses

WIRES: dict[str, Wire] = {
    "anthropic": Anthropic(),
    "openai-chat": Chat(),
    "openai-responses": Responses(),
    "bedrock": Bedrock(),
    "gemini": Gemini(),
}


def wire_for(api: str) -> Wire:
    if api not in WIRES:
        raise PromptError(f"api={api!r} is unknown; use one of {', '.join(WIRES)}.")
    return WIRES[api]
