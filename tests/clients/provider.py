"""A provider behind the official SDKs' transport, and an application that talks to it.

The provider refuses thinking under any prefix but its own. Its signatures are digests of the prefix, so
every process can run one of its own.
"""

import gzip
import hashlib
import json
import re
import uuid

import anthropic
import httpx2
from support import GPT, OPUS, flat, prose, user

from warmprompt import Prompt, Section, wrap

IDENTITY = prose(1500, 1)
PROMPT = Prompt([Section("identity", IDENTITY, scope="global"), Section("todo", lambda app: app.todo, scope="turn")])
SAID = '{"done": true}'
PATIENCE = 90  # seconds for which any wait lasts at most
URL = "http://127.0.0.1:1"
USAGE = {"input_tokens": 7, "cache_read_input_tokens": 2000, "cache_creation_input_tokens": 30, "output_tokens": 1}
CHAT_USAGE = {"prompt_tokens": 2037, "prompt_tokens_details": {"cached_tokens": 2000}, "completion_tokens": 1}
CHAT_USAGE["total_tokens"] = 2038
RESPONSES_USAGE = {"input_tokens": 2037, "input_tokens_details": {"cached_tokens": 2000}, "output_tokens": 1}


def signature_for(body, count):
    rows = flat({**body, "messages": body["messages"][:count]})
    prefix = [row[:2] for row in rows if row[1].get("type") != "thinking"]
    return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()


def thoughts(body):
    """(message index, signature) of each thinking block."""
    return [
        (index, part["signature"])
        for index, message in enumerate(body["messages"])
        for part in [*message.get("reasoning_details", ()), *(message["content"] or ())]
        if isinstance(part, dict) and "signature" in part
    ]


def todo_in(view):
    """The value that a model would take for the current one."""
    return re.findall(r"todo-\w+", json.dumps(view))[-1]


def in_reading_order(body):
    return [body.get(key) for key in ("system", "instructions", "messages", "input")]


class Chunks(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, provider, chunks):
        self.provider, self.chunks = provider, chunks

    def __iter__(self):
        for chunk in self.chunks:
            self.provider.chunks_sent += 1
            yield chunk

    async def __aiter__(self):
        for chunk in self:
            yield chunk


class Provider:
    def __init__(self):
        self.requests, self.bodies, self.held = [], [], {}
        self.views = []  # as bodies, but with what a thread holds
        self.failures = []  # statuses for the next requests
        self.contents = []  # what the next replies say
        self.during_call = None  # runs once, while a request is at the provider
        self.thinks, self.usage, self.compresses, self.chunks_sent = True, USAGE, False, 0

    def client(self, kind=anthropic.Anthropic, **options):
        http = httpx2.AsyncClient if kind.__name__.startswith("Async") else httpx2.Client
        transport = http(transport=httpx2.MockTransport(self.answer), trust_env=False)
        key = {} if "access_token" in options else {"api_key": "dummy"}
        return kind(base_url=URL, http_client=transport, **key | {"max_retries": 0} | options)

    def answer(self, request):
        body = json.loads(request.content or "{}")
        self.requests.append(request)
        self.bodies.append(body)
        interruption, self.during_call = self.during_call, None
        if interruption:
            interruption()
        if self.failures:
            return httpx2.Response(self.failures.pop(0), json={}, headers={"retry-after-ms": "1"})
        path = request.url.path
        if path.endswith(("tokens", "models")):
            return httpx2.Response(200, json={"input_tokens": 1, "data": []})
        if before := body.get("thread", {}).get("previous_message_id"):
            if body.keys() & {"system", "tools"}:
                return httpx2.Response(400, json={"error": {"message": "the thread has these already"}})
            if before not in self.held:
                return httpx2.Response(404, json={"error": {"details": {"error_code": "thread_not_found"}}})
            body = body | self.held[before] | {"messages": [*self.held[before]["messages"], *body["messages"]]}
        self.views.append(body)
        if "messages" in body and any(sign != signature_for(body, at) for at, sign in thoughts(body)):
            return httpx2.Response(400, json={"error": {"message": "thinking under another prefix"}})
        shapes = {"completions": self.completion, "responses": self.response}
        reply, events = shapes.get(path.rpartition("/")[2], self.message)(body)
        if not body.get("stream"):
            return httpx2.Response(
                200, stream=Chunks(self, [json.dumps(reply).encode()]), headers={"content-type": "application/json"}
            )
        lines = [
            f"event: {e['type']}\r\ndata: {json.dumps(e)}\r\n\r\n" if "type" in e else f"data: {json.dumps(e)}\n\n"
            for e in events
        ]
        chunks = [line.encode() for line in lines] + [b"data: [DONE]\n\n"] * path.endswith("completions")
        headers = {"content-type": "text/event-stream"}
        if self.compresses:
            data, headers["content-encoding"] = gzip.compress(b"".join(chunks)), "gzip"
            chunks = [data[at : at + 7] for at in range(0, len(data), 7)]
        return httpx2.Response(200, stream=Chunks(self, chunks), headers=headers)

    def message(self, body):
        content = self.contents.pop(0) if self.contents else [{"type": "text", "text": SAID}]
        if self.thinks:
            signature = signature_for(body, len(body["messages"]))
            content = [{"type": "thinking", "thinking": "Hm.", "signature": signature}, *content]
        stop = "tool_use" if content[-1]["type"] == "tool_use" else "end_turn"
        name = f"msg_{len(self.requests)}"
        if "thread" in body:
            messages = [*body["messages"], {"role": "assistant", "content": content}]
            self.held[name] = {key: body[key] for key in ("system", "tools") if key in body} | {"messages": messages}
        reply = {"id": name, "type": "message", "role": "assistant", "model": OPUS, "usage": self.usage}
        events = [{"type": "message_start", "message": reply | {"content": []}}]
        for index, part in enumerate(content):
            streamed = [key for key in ("text", "thinking", "signature") if key in part]
            events += [
                {"type": "content_block_start", "index": index, "content_block": part | dict.fromkeys(streamed, "")},
                *(
                    {"type": "content_block_delta", "index": index, "delta": {"type": f"{key}_delta", key: part[key]}}
                    for key in streamed
                ),
                {"type": "content_block_stop", "index": index},
            ]
        last = {"output_tokens": 9, "cache_read_input_tokens": None}
        events += [{"type": "message_delta", "delta": {"stop_reason": stop}, "usage": last}, {"type": "message_stop"}]
        return reply | {"content": content, "stop_reason": stop}, events

    def completion(self, body):
        message = {"role": "assistant", "content": SAID}
        deltas = [message]
        if "claude" in body["model"]:
            thought = {"type": "reasoning.text", "index": 0, "signature": signature_for(body, len(body["messages"]))}
            deltas = [{"reasoning_details": [{"text": "Hm.", "index": 0}]}, {"reasoning_details": [thought]}, message]
            message = message | {"reasoning_details": [thought]}
        reply = {"id": "chat", "created": 0, "model": body["model"]}
        chunk = reply | {"object": "chat.completion.chunk", "usage": None}
        events = [chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        events += [chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}]
        events += [chunk | {"choices": [], "usage": CHAT_USAGE}]
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return reply | {"object": "chat.completion", "choices": choices, "usage": CHAT_USAGE}, events

    def response(self, body):
        name = f"resp_{len(self.requests)}"
        items = [*self.held.get(body.get("conversation") or body.get("previous_response_id"), ()), body["input"]]
        self.held[body.get("conversation") or name] = items
        self.view = [body.get("instructions"), items]
        said = {"type": "output_text", "text": SAID, "annotations": []}
        output = [{"type": "message", "id": f"m_{name}", "role": "assistant", "status": "completed", "content": [said]}]
        begun = {"id": name, "object": "response", "created_at": 0, "model": body["model"], "output": []}
        reply = begun | {"status": "completed", "output": output, "usage": RESPONSES_USAGE}
        place = {"item_id": f"m_{name}", "output_index": 0, "content_index": 0}
        events = [
            {"type": "response.created", "response": begun},
            {"type": "response.output_item.added", "output_index": 0, "item": output[0] | {"content": []}},
            {"type": "response.content_part.added", **place, "part": said | {"text": ""}},
            {"type": "response.output_text.delta", **place, "delta": said["text"], "logprobs": []},
            {"type": "response.completed", "response": reply},
        ]
        return reply, [event | {"sequence_number": number} for number, event in enumerate(events)]


class App:
    """Wraps its client anew for each call, as a web server would."""

    def __init__(self, provider=None, name=None, kind=anthropic.Anthropic, bare=None, **options):
        self.provider, self.name = provider or Provider(), name or str(uuid.uuid4())
        self.bare, self.options = bare or self.provider.client(kind), options
        self.todo, self.history, self.last = "todo-first", [user(f"Begin {self.name}.")], None

    def client(self, **options):
        defaults = {"prompt": PROMPT, "context": self, "route": "direct"}
        return wrap(self.bare, self.name, **defaults | self.options | options)

    def request(self, **more):
        return {"model": OPUS, "max_tokens": 64, "messages": list(self.history), **more}

    def ask(self, **options):
        """One call, in which the model must see the current todo."""
        at, todo = len(self.provider.bodies), self.todo
        reply = self.client(**options).messages.create(**self.request())
        self.sent = self.provider.bodies[at]
        assert todo_in(in_reading_order(self.sent)) == todo
        return reply

    def accept(self, reply):
        content = [part.to_dict() for part in reply.content]
        self.history += [{"role": "assistant", "content": content}, user(f"Go on, {len(self.history)}.")]

    def turn(self, todo=None, **options):
        self.todo = todo or self.todo
        self.accept(self.ask(**options))
        return self.sent

    def respond(self, todo, held_by, **options):
        """A call to Responses that leaves the history to the server."""
        self.todo = todo
        held = {"conversation": "conv"} if held_by == "conversation" else {"previous_response_id": self.last}
        self.last = self.client(**options).responses.create(model=GPT, input="Go on.", **held).id
        assert todo_in(self.provider.view) == todo


def openai_app(**options):
    import openai  # worker processes do without it, and start sooner

    return App(kind=openai.OpenAI, **options)
