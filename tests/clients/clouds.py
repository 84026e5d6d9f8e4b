"""Bedrock and Gemini behind their official clients."""

import io
import json
import struct
import zlib

import boto3
import httpx
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from clients.provider import URL
from google import genai
from urllib3 import HTTPResponse

BEDROCK_OPUS, GEMINI = "us.anthropic.claude-opus-5-5", "gemini-3.5-flash"


def aws_frame(kind, payload):
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name, 7, len(value)) + value
        for name, value in ((b":message-type", b"event"), (b":event-type", kind.encode()))
    )
    payload = json.dumps(payload).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


class Bedrock:
    """Answers with thinking, text and, if `calls_tool`, a tool call."""

    def __init__(self):
        self.requests, self.bodies, self.errors, self.calls_tool = [], [], [], False

    def client(self, key="dummy", session=None):
        session = session or boto3.Session(aws_access_key_id=key, aws_secret_access_key="dummy")
        config = Config(retries={"total_max_attempts": 1})
        client = session.client("bedrock-runtime", region_name="us-east-1", endpoint_url=URL, config=config)
        client.meta.events.register("before-send", self.answer)
        return client

    def answer(self, request, **_):
        self.requests.append(request)
        self.bodies.append(json.loads(request.body))
        status, headers = 200, {"x-amzn-RequestId": f"request-{len(self.bodies)}"}
        if self.errors:
            status, content = 400, json.dumps({"message": self.errors.pop(0)}).encode()
            headers["x-amzn-ErrorType"] = "ValidationException"
        elif request.url.endswith("-stream"):
            content = b"".join(aws_frame(kind, payload) for kind, payload in self.events())
        else:
            content = json.dumps(self.response()).encode()
        return AWSResponse(request.url, status, headers, HTTPResponse(io.BytesIO(content), preload_content=False))

    def response(self):
        thought = {"reasoningText": {"text": "Hm, hm.", "signature": f"signature-{len(self.bodies)}"}}
        content = [{"reasoningContent": thought}, {"text": "Done, done."}]
        if self.calls_tool:
            content.append({"toolUse": {"toolUseId": "c1", "name": "read", "input": {"path": "a"}}})
        usage = {"inputTokens": 7, "cacheReadInputTokens": 2000, "outputTokens": 1, "totalTokens": 2008}
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "end_turn",
            "usage": usage,
        }

    def events(self):
        response = self.response()
        signature = response["output"]["message"]["content"][0]["reasoningContent"]["reasoningText"]["signature"]
        thinking = [
            {"reasoningContent": piece} for piece in ({"text": "Hm,"}, {"text": " hm."}, {"signature": signature})
        ]
        blocks = [thinking, [{"text": "Done,"}, {"text": " done."}]]
        if self.calls_tool:
            blocks.append([{"toolUse": {"input": piece}} for piece in ('{"path"', ': "a"}')])
        yield "messageStart", {"role": "assistant"}
        for index, deltas in enumerate(blocks):
            if "toolUse" in deltas[0]:
                start = {"toolUse": {"toolUseId": "c1", "name": "read"}}
                yield "contentBlockStart", {"contentBlockIndex": index, "start": start}
            yield from (("contentBlockDelta", {"contentBlockIndex": index, "delta": delta}) for delta in deltas)
            yield "contentBlockStop", {"contentBlockIndex": index}
        yield "messageStop", {"stopReason": "end_turn"}
        yield "metadata", {"usage": response["usage"]}


class Gemini:
    def __init__(self):
        self.requests, self.bodies, self.errors = [], [], []
        self.parts = []  # what the next replies say

    def client(self, **options):
        transport = httpx.MockTransport(self.answer)
        http = {"base_url": URL, "client_args": {"transport": transport}, "async_client_args": {"transport": transport}}
        return genai.Client(**options or {"api_key": "dummy", "vertexai": False}, http_options=http)

    def answer(self, request):
        self.requests.append(request)
        self.bodies.append(json.loads(request.content or "{}"))
        if self.errors:
            return httpx.Response(400, json={"error": {"code": 400, "message": self.errors.pop(0)}})
        usage = {"promptTokenCount": 2007, "cachedContentTokenCount": 2000}
        part = self.parts.pop(0) if self.parts else {"text": "Done, done."}

        def response(part, **more):
            candidate = {"content": {"role": "model", "parts": [part]}, **more}
            return {"responseId": f"response-{len(self.bodies)}", "candidates": [candidate]}

        if "stream" not in request.url.path:
            return httpx.Response(200, json=response(part, finishReason="STOP") | {"usageMetadata": usage})
        *first, last = [{"text": "Done,"}, {"text": " done."}] if "text" in part else [part]
        events = [*map(response, first), response(last, finishReason="STOP") | {"usageMetadata": usage}]
        content = "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events)
        return httpx.Response(200, text=content, headers={"content-type": "text/event-stream"})
