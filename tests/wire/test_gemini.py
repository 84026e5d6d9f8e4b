import json

import httpx
import pytest
from google import genai
from google.genai import types
from pydantic import BaseModel
from wire.wire_kit import IDENTITY, prepare, start

from warmprompt import Prompt, RequestError, Usage

MODEL = "gemini-3.5-flash"
USER = {"role": "user", "parts": [{"text": "Add it up."}]}
ANSWER = {
    "candidates": [{"content": {"role": "model", "parts": [{"text": "{}"}]}}],
    "usageMetadata": {"promptTokenCount": 5000, "cachedContentTokenCount": 4096},
}


class Sdk:
    """The real client on a mock transport."""

    def __init__(self):
        transport = httpx.MockTransport(self._answer)
        options = types.HttpOptions(base_url="http://127.0.0.1:9", httpx_client=httpx.Client(transport=transport))
        self.client = genai.Client(api_key="dummy", vertexai=False, http_options=options)

    def _answer(self, request):
        self.body = json.loads(request.content)
        return httpx.Response(200, json=ANSWER)

    def send(self, arguments):
        self.response = self.client.models.generate_content(**arguments)
        return self.body


@pytest.fixture
def sdk():
    return Sdk()


def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


CALL = types.Part(function_call=types.FunctionCall(name="add", args={"a": None}), thought_signature=b"\xff\xfe")
RESULT = types.Part.from_function_response(name="add", response={"sum": 7})
CONTENTS = {
    "text": "hi",
    "part": types.Part(text="hi"),
    "content": types.UserContent("hi"),
    "dicts": [USER, {"role": "model", "parts": [{"functionCall": {"name": "add"}}]}, RESULT],
    "no role": [{"parts": [{"text": "hi"}]}],
    "loose parts": ["hi", {"text": "there"}, CALL, RESULT],
    "nested list": [["hi", "there"], types.ModelContent("yes"), "go on"],
    "bytes": ["look", types.Part.from_bytes(data=b"\x89PNG\xff", mime_type="image/png")],
    "file": ["read", types.File(uri="files/a", mime_type="text/plain")],
}


@pytest.mark.parametrize("form", CONTENTS)
def test_every_form_of_contents_reaches_the_api_as_it_would_have(sdk, form):
    request = {"model": MODEL, "contents": CONTENTS[form]}
    body = sdk.send(prepare(start("gemini", strict=True), request))
    assert body["contents"] == sdk.send(request)["contents"]
    assert body["systemInstruction"]["parts"][0]["text"].startswith(IDENTITY.strip())


@pytest.mark.parametrize(
    "config",
    [
        {"system_instruction": "Be brief."},
        {"systemInstruction": ["Be brief."]},
        {"system_instruction": {"parts": [{"text": "Be brief."}]}},
        types.GenerateContentConfig(system_instruction="Be brief."),
        types.GenerateContentConfig(system_instruction=types.Content(parts=[types.Part(text="Be brief.")])),
    ],
)
def test_the_callers_instruction_joins_the_head(sdk, config):
    body = sdk.send(prepare(start("gemini"), {"model": MODEL, "contents": "hi", "config": config}))
    assert json.dumps(body["systemInstruction"]).count("Be brief.") == 1


def test_functions_schemas_and_options_pass_through(sdk):
    class Sum(BaseModel):
        total: int

    declared = types.FunctionDeclaration(name="zero", parameters=types.Schema(type=types.Type.OBJECT))
    tools = [types.Tool(google_search=types.GoogleSearch()), types.Tool(function_declarations=[declared]), add]
    config = types.GenerateContentConfig(tools=tools, temperature=0, response_schema=Sum)
    request = {"model": MODEL, "contents": "hi", "config": config}
    prepared = start("gemini").prepare(request)
    assert add in prepared["config"]["tools"]
    ours, theirs = sdk.send(prepared), sdk.send(request)
    assert (ours["tools"], ours["generationConfig"]) == (theirs["tools"], theirs["generationConfig"])


def test_the_order_of_functions_does_not_matter():
    def tools(names):
        config = {"tools": [{"function_declarations": [{"name": name} for name in names]}]}
        return prepare(start("gemini"), {"model": MODEL, "contents": "hi", "config": config})["config"]["tools"]

    assert tools("ba") == tools("ab") == [{"function_declarations": [{"name": "a"}, {"name": "b"}]}]


def test_a_note_follows_function_responses_in_a_turn_of_its_own_and_stays(sdk):
    chat, history, bodies = start("gemini", strict=True), [], []
    for todo, more in (("first", ["hi"]), ("next", [CALL, RESULT]), ("next", [types.ModelContent("7"), "thanks"])):
        history += more
        bodies.append(sdk.send(prepare(chat, {"model": MODEL, "contents": history}, todo)))
        assert chat.forecast().cause is None
    assert chat.record(sdk.response) == Usage(read=4096, uncached=904)
    _, _, result, note = bodies[1]["contents"]
    assert (len(result["parts"]), note["role"], "next" in note["parts"][0]["text"]) == (1, "user", True)
    assert bodies[2]["contents"][:4] == bodies[1]["contents"]
    assert bodies[2]["systemInstruction"] == bodies[0]["systemInstruction"]


def test_a_rest_body_stays_one():
    body = {"model": MODEL, "contents": [USER], "system_instruction": {"parts": {"text": "Be brief."}}}
    prepared = prepare(start("gemini"), body | {"tools": {"functionDeclarations": [{"name": "a"}]}})
    assert prepared.keys() == {"model", "contents", "systemInstruction", "tools"}
    assert prepared["tools"] == {"functionDeclarations": [{"name": "a"}]}
    assert "Be brief." in str(prepared["systemInstruction"])


def test_an_instruction_that_comes_later_is_sent_once():
    chat, reply = Prompt([]).start(api="gemini"), {"role": "model", "parts": [{"text": "7"}]}
    chat.prepare({"model": MODEL, "contents": [USER]})
    later = {"model": MODEL, "contents": [USER, reply, USER], "config": {"system_instruction": "Be brief."}}
    assert chat.prepare(later) == later


def test_beside_an_explicit_cache_the_head_is_the_first_turn(sdk):
    request = {"model": MODEL, "contents": [USER], "config": {"cached_content": "cachedContents/a"}}
    body = sdk.send(prepare(start("gemini"), request))
    assert "systemInstruction" not in body
    assert body["contents"][0]["parts"][0]["text"].startswith(IDENTITY.strip())
    assert body["contents"][1:] == [USER]


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ({"messages": [USER]}, "no 'contents'"),
        ({"contents": [{"role": "assistant", "parts": []}]}, "use user or model"),
        ({"contents": [{"role": "user", "content": "hi"}]}, "no 'parts'"),
        ({"contents": [7]}, "not int"),
        ({"contents": "hi", "config": "warm"}, "'config' must be"),
    ],
)
def test_a_malformed_request_is_named(more, complaint):
    with pytest.raises(RequestError, match=complaint):
        prepare(start("gemini"), {"model": MODEL, **more})
