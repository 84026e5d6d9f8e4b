"""warmprompt's own request log, from the call to the audit."""

import json

import httpx2
import openai
import pytest
from audit.audit_kit import RULES, audit, history
from support import SONNET, user

from warmprompt import Prompt, Section, wrap

CHUNK = {"id": "c", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": "Hi."}}]}
COUNTS = {"prompt_tokens": 3000, "prompt_tokens_details": {"cached_tokens": 0}}
LAST = CHUNK | {"choices": [], "usage": COUNTS}
WHOLE = {"id": "c", "choices": [{"message": {"role": "assistant", "content": "Hi."}}]}
REQUEST = {"model": "gpt-5", "messages": [{"role": "system", "content": RULES}, user("Hello.")]}


@pytest.mark.parametrize(("chunks", "usage"), [([CHUNK, CHUNK], None), ([CHUNK, LAST], COUNTS)])
def test_a_wrapped_stream_is_logged_once(chunks, usage, tmp_path):
    events = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
    reply = {"headers": {"content-type": "text/event-stream"}, "text": events}
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, **reply)))
    bare, records = openai.OpenAI(api_key="dummy", base_url="http://127.0.0.1:1/v1", http_client=http), []
    list(wrap(bare, tmp_path.name, route="direct", log=records.append).chat.completions.create(**REQUEST, stream=True))
    assert [record["usage"] for record in records] == [usage]
    found = audit(records)
    assert (found.modelled, found.warnings, found.violations) == (usage is None, [], {})


@pytest.mark.parametrize(
    ("responses", "logged"),
    [([WHOLE], [None]), ([WHOLE, WHOLE, LAST], [None]), ([CHUNK, CHUNK, LAST], [COUNTS]), ([CHUNK, WHOLE], [None])],
)
def test_a_recorded_call_is_logged_once(responses, logged):
    records = []
    chat = Prompt().start(api="openai-chat", log=records.append)
    chat.prepare(REQUEST)
    for response in responses:
        chat.record(response)
    assert [record["usage"] for record in records] == logged


def test_a_rebuild_is_called_one():
    records, todo = [], ["Read."]
    section = Section("todo", lambda: todo[0], scope="turn", delivery="rewrite", reason="It must vanish.")
    chat = Prompt([Section("rules", RULES, scope="global"), section]).start(api="anthropic", log=records.append)
    for turn, todo[0] in enumerate(["Read.", "Write."]):
        chat.prepare({"model": SONNET, "messages": history(turn)}, now=turn * 10)
        chat.record({"content": []})
    (finding,) = audit(records).findings
    assert finding.title == "The system prompt changed: section todo"
    assert 'delivery="rewrite"' in finding.fix
