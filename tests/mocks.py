"""The official clients on mock transports. Each appends the bodies that it sends to a list."""

import json

import anthropic
import httpx2
import openai

ADDRESS = {"api_key": "dummy", "base_url": "http://127.0.0.1:1"}


def _transport(sent, answer):
    def handle(request):
        sent.append(json.loads(request.content))
        return httpx2.Response(200, json={"id": f"reply-{len(sent)}", "model": sent[-1]["model"], **answer(request)})

    return httpx2.Client(transport=httpx2.MockTransport(handle))


def anthropic_client(sent, content=({"type": "text", "text": "Done."},)):
    usage = {"input_tokens": 30, "output_tokens": 2, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    message = {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage}
    return anthropic.Anthropic(**ADDRESS, http_client=_transport(sent, lambda _: message))


def openai_client(sent, **message):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Done.", **message}}
    chat = {"object": "chat.completion", "created": 0, "choices": [choice]}
    chat["usage"] = {"prompt_tokens": 30, "completion_tokens": 2, "total_tokens": 32}
    said = {"type": "output_text", "text": "Done.", "annotations": []}
    output = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [said]}
    response = {"object": "response", "created_at": 0, "status": "completed", "output": [output]}
    response["usage"] = {"input_tokens": 30, "output_tokens": 2, "total_tokens": 32}
    transport = _transport(sent, lambda request: response if request.url.path.endswith("responses") else chat)
    return openai.OpenAI(**ADDRESS, http_client=transport)
