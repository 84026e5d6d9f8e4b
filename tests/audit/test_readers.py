import base64
import contextlib
import gzip
import json
import struct
import tracemalloc

import pytest
import yaml
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from warmprompt.audit.entries import LogEntry, Skipped
from warmprompt.audit.readers import decoding, read_log, responses
from warmprompt.errors import LogError

URL = "https://llm.example/v1/messages"
REQUEST = {"model": "m", "temperature": 0.5, "seed": 2**70, "messages": [{"role": "user", "content": "你好\u2028!"}]}
USAGE = {"input_tokens": 3, "cache_read_input_tokens": 2000, "output_tokens": 9}
RESPONSE = {"id": "msg_1", "usage": USAGE}
ISO, HTTP_DATE, EPOCH = "2026-01-02T03:04:05Z", "Fri, 02 Jan 2026 03:04:05 GMT", 1767323045
RECORD = {"time": ISO, "url": URL, "status": 200, "request": REQUEST, "response": RESPONSE}


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def har_entry(content=None):
    return {
        "startedDateTime": ISO,
        "time": 1500,
        "request": {"method": "POST", "url": URL, "postData": {"mimeType": "", "text": json.dumps(REQUEST)}},
        "response": {"status": 200, "content": content or {"mimeType": "", "text": json.dumps(RESPONSE)}},
    }


def har(*entries, indent=2):
    return json.dumps({"log": {"version": "1.2", "pages": [{"id": "p"}], "entries": entries}}, indent=indent)


def interaction(response=None, request=None):
    return {
        "request": {"method": "post", "uri": URL, **(request or {"body": json.dumps(REQUEST)})},
        "response": {
            "status": {"code": 200},
            "headers": {"Date": [HTTP_DATE]},
            **(response or {"body": {"string": json.dumps(RESPONSE)}}),
        },
    }


def cassette(*interactions, key="interactions"):
    return yaml.safe_dump({key: list(interactions), "version": 1}, sort_keys=False)


def b64(data):
    return base64.b64encode(data).decode()


RUBY = interaction(
    {"body": {"base64_string": b64(json.dumps(RESPONSE).encode())}, "headers": {}},
    {"body": {"encoding": "UTF-8", "string": json.dumps(REQUEST)}},
) | {"recorded_at": HTTP_DATE}
ZIPPED = interaction({"body": {"string": gzip.compress(json.dumps(RESPONSE).encode(), mtime=0)}})
FORMATS = {
    "lines": lines(RECORD, RECORD),
    "array": json.dumps([RECORD] * 2),
    "indented array": json.dumps([RECORD] * 2, indent=1),
    "indented objects": (json.dumps(RECORD, indent=1) + "\n") * 2,
    "objects in a row": json.dumps(RECORD) * 2,
    "har": har(har_entry(), har_entry()),
    "har on one line": har(har_entry(), har_entry(), indent=None),
    "vcr": cassette(interaction(), ZIPPED),
    "vcr as json": json.dumps({"version": 1, "interactions": [interaction()] * 2}),
    "vcr parsed, with aliases": cassette(*[interaction({"parsed_body": RESPONSE}, {"parsed_body": REQUEST})] * 2),
    "ruby vcr": "---\n" + cassette(RUBY, ZIPPED, key="http_interactions").replace("!!binary", "!binary"),
}
SAVED = {
    "clean": bytes,
    "gzip": gzip.compress,
    "zstd": zstandard.compress,
    "zstd in two frames": lambda data: zstandard.compress(data[:99]) + zstandard.compress(data[99:]),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: b"\n \n" + data + b"\n\n",
}


@pytest.fixture
def read(tmp_path):
    def read(data, progress=None):
        path = tmp_path / "log"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return list(read_log(path, progress))

    return read


def outline(items):
    return [(item.line, item.reason if isinstance(item, Skipped) else "ok") for item in items]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_entries(read, name, saved):
    data, progress = SAVED[saved](FORMATS[name].encode()), []
    items = read(data, progress.append)
    expected = LogEntry(
        file="",
        line=0,
        request=REQUEST,
        url=URL,
        time=EPOCH,
        duration=1.5 if "har" in name else None,
        status=200,
        usage=USAGE,
        response_id="msg_1",
    )
    assert [replace(item, file="", line=0) for item in items] == [expected] * 2
    assert json.dumps(items[1].request) == json.dumps(REQUEST)
    assert sum(progress) == len(data)


@pytest.mark.parametrize(("name", "start"), [("har", "      {"), ("indented array", " {"), ("vcr", "- request:")])
def test_a_record_has_the_line_where_it_starts(read, name, start):
    starts = [number for number, line in enumerate(FORMATS[name].split("\n"), 1) if line == start]
    assert [item.line for item in read(FORMATS[name])] == starts[-2:]


def test_our_own_log(read):
    fields = {"time": 5.5, "api": "anthropic", "route": "gateway", "conversation": "c", "request": REQUEST}
    fields |= {"usage": USAGE, "response_id": "r", "sections": {"rules": "Be brief"}}
    [item] = read(lines({"warmprompt_log": 1, **fields}))
    assert item == LogEntry(file=item.file, line=1, prepared=True, **fields)
    with pytest.raises(LogError, match=r"line 1: the log has format 2.*Upgrade"):
        read(lines({"warmprompt_log": 2}))


@pytest.mark.parametrize(
    ("path", "body", "wanted"),
    [
        (None, REQUEST, True),
        (None, {"model": "gpt-5", "input": "hi"}, True),
        (None, {"contents": []}, True),
        (None, {"model": "text-embedding-3-small", "input": "hi"}, False),
        (None, {"level": "info"}, False),
        ("/v1/messages?beta=true", REQUEST, True),
        ("/openai/deployments/d/chat/completions", REQUEST, True),
        ("/v1/responses", {"prompt": {"id": "p"}}, True),
        ("/model/m/converse-stream", {"messages": []}, True),
        ("/model/m/invoke", {"anthropic_version": "v", "messages": []}, True),
        ("/models/m:streamRawPredict", {"anthropic_version": "v", "messages": []}, True),
        ("/models/m:streamGenerateContent?alt=sse", {"contents": []}, True),
        ("/model/m/invoke", {"messages": []}, False),
        ("/v1/messages/count_tokens", REQUEST, False),
        ("/v1/responses/input_tokens", {"model": "m", "input": "hi"}, False),
        ("/models/m:countTokens", {"contents": []}, False),
        ("/models/count-tokens:rawPredict", {"anthropic_version": "v", "messages": []}, False),
        ("/v1/threads/t/messages", {"role": "user", "content": "hi"}, False),
    ],
)
def test_only_requests_to_a_model_are_read(read, path, body, wanted):
    first, _ = read(lines({"url": f"https://llm.example{path}", "request": body} if path else body, RECORD))
    assert isinstance(first, LogEntry) == wanted


def test_a_stray_line_of_a_transcript_does_not_hide_the_requests_after_it(read):
    stray = {"type": "session", "id": "s", "cwd": "/garden"}
    assert [type(item) for item in read(lines(RECORD, stray, RECORD))] == [LogEntry, Skipped, LogEntry]


def test_keys_in_a_url_are_dropped(read):
    urls = [f"https://me:secret@llm.example/v1/{path}?key=secret" for path in ("messages", "files")]
    kept, skipped = read(lines(*(RECORD | {"url": url} for url in urls)))
    assert kept.url == URL
    assert skipped.reason == "not a request to a model: https://llm.example/v1/files"


@pytest.mark.parametrize(
    "time", [EPOCH, EPOCH * 1000, EPOCH * 10**9, str(EPOCH), HTTP_DATE, "2026-01-02 03:04:05", "2026-01-02T05:04:05+02"]
)
def test_spellings_of_a_time(read, time):
    assert read(lines(RECORD | {"time": time}))[0].time == pytest.approx(EPOCH, abs=1e-3)


@pytest.mark.parametrize("time", ["01/02/2026", "Fri, 02 Jan 2026 03:04:05 PM", float("nan"), [], True])
def test_an_unreadable_time_is_reported_and_the_request_kept(read, time):
    [item] = read(lines(RECORD | {"time": time}))
    assert (item.time, item.usage) == (None, USAGE)
    assert "ISO 8601" in item.warning


def sse(events):
    return "".join(f"event: e\r\ndata: {json.dumps(event)}\r\n\r\n" for event in events) + "data: [DONE]\r\n\r\n"


def aws_frames(events):
    payloads = [json.dumps(event).encode() for event in events]
    return b"".join(struct.pack(">III", 19 + len(data), 3, 0) + b"hdr" + data + bytes(4) for data in payloads)


ANTHROPIC_EVENTS = [
    {"type": "message_start", "message": {"id": "r", "usage": USAGE | {"output_tokens": 1}}},
    {"type": "content_block_start", "content_block": {"id": "toolu_1", "input": {"usage": {"x": 1}}}},
    {"type": "message_delta", "usage": {"input_tokens": 3, "cache_read_input_tokens": None, "output_tokens": 9}},
]
STREAMS = {
    "anthropic": ANTHROPIC_EVENTS,
    "chat": [{"id": "r", "usage": None}, {"id": "r", "choices": [], "usage": USAGE}],
    "responses": [
        {"type": "response.created", "response": {"id": "r", "usage": None}},
        {"type": "response.completed", "response": {"id": "r", "usage": USAGE}},
    ],
    "gemini": [{"responseId": "r", "usageMetadata": {"promptTokenCount": 1}}, {"usageMetadata": USAGE}],
}


@pytest.mark.parametrize("form", [sse, json.dumps, list])
@pytest.mark.parametrize("api", STREAMS)
def test_stream_events_are_merged(read, api, form):
    [item] = read(lines(RECORD | {"response": form(STREAMS[api])}))
    assert (item.usage, item.response_id, item.warning) == (USAGE, "r", None)


@pytest.mark.parametrize(
    "events",
    [
        [{"role": "assistant"}, {"usage": USAGE, "metrics": {}}],
        [{"bytes": b64(json.dumps(event).encode())} for event in ANTHROPIC_EVENTS],
    ],
)
def test_bedrock_binary_streams(read, events):
    [item] = read(har(har_entry({"encoding": "base64", "text": b64(aws_frames(events))})))
    assert item.usage == USAGE


def test_a_cancelled_stream_keeps_the_usage_so_far(read):
    [item] = read(lines(RECORD | {"response": sse(ANTHROPIC_EVENTS)[:-30]}))
    assert item.usage == USAGE | {"output_tokens": 1}


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b"\x1b\x03\xf8", "neither JSON"), (gzip.compress(bytes(9000)), "decompressed"), (bytes(40), "damaged")],
)
def test_an_unreadable_response_is_reported_and_the_request_kept(read, monkeypatch, body, cause):
    monkeypatch.setattr(responses, "MAX_RECORD_BYTES", 8000)
    [item] = read(cassette(interaction({"body": {"string": body}})))
    assert (item.request, item.usage) == (REQUEST, None)
    assert cause in item.warning


def test_bad_lines_are_reported_and_the_rest_is_read(read):
    good = lines(RECORD).encode()
    data = (
        b'of a line"}\n' + good + b'{"a": "\xff"}\n\n[1]\n' + lines(RECORD | {"usage": 5}).encode() + good + good[:20]
    )
    assert outline(read(data)) == [
        (1, "not valid JSON (Expecting value at character 1)"),
        (2, "ok"),
        (3, "not UTF-8 text"),
        (5, "not a JSON object"),
        (6, '"usage" is not a JSON object'),
        (7, "ok"),
        (8, "the last line is cut off; the file may still be being written"),
    ]


@pytest.mark.parametrize("name", ["array", "har", "har on one line", "indented objects"])
@pytest.mark.parametrize("ending", ["", '"\x01oops'])
def test_a_damaged_document_keeps_its_whole_records(read, name, ending):
    assert [type(item) for item in read(FORMATS[name][:-80] + ending)] == [LogEntry, Skipped]


def test_cut_off_gzip_keeps_its_whole_lines(read):
    items = read(gzip.compress(lines(*[RECORD] * 50).encode(), compresslevel=0)[:-100])
    assert sum(isinstance(item, LogEntry) for item in items) == 49
    assert items[-1].reason == "the gzip data is cut off"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \n", "empty"),
        (gzip.compress(b""), "empty"),
        (b"\x1f\x8bnot really gzip", "gzip data is damaged"),
        (b"\x28\xb5\x2f\xfd" + b"\xff" * 40, "zstd data is damaged"),
        (zstandard.compress(lines(RECORD).encode())[:-9], "cut off"),
        (f"{ISO} {lines(RECORD)}".encode(), "text before their JSON"),
        (b"a,b\n1,2\n", "unknown format"),
        (lines(RECORD).encode("utf-16"), "UTF-16"),
        (b"PK\x03\x04", "zip archive"),
        (b"[]", "no request"),
        (b"interactions: []", "no request"),
        (b'{"level": "info"}\n', "JSON with the keys level"),
        (b"interactions:\n- a: [\n", "line 3: not valid YAML"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(read, data, cause):
    with pytest.raises(LogError, match=f"log: .*{cause}"):
        read(data)


@pytest.mark.parametrize("name", ["missing", "."])
def test_an_unreadable_path(tmp_path, name):
    with pytest.raises(LogError, match="cannot be read"):
        list(read_log(tmp_path / name))


@pytest.mark.parametrize("depth", [200, 100_000])
@pytest.mark.parametrize("form", ['{"messages": %s}\n', '[{"messages": %s}]', "interactions:\n- request: %s\n"])
def test_deep_nesting_is_refused(read, form, depth):
    with pytest.raises(LogError, match=r"nested more than 128|maximum nesting depth"):
        read(form % ("[" * depth + "]" * depth))


@pytest.mark.parametrize("form", ['{"messages": ["%s"]}\n', '[{"messages": ["%s"]}]', "interactions:\n- request: %s\n"])
def test_a_huge_record_is_refused(read, monkeypatch, form):
    monkeypatch.setattr(decoding, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(LogError, match="larger than"):
        read(form % ("x" * 2000))


def test_the_line_after_a_huge_one_is_read(read, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_RECORD_BYTES", 1000)
    assert outline(read(lines({"messages": ["x" * 5000]}, RECORD))) == [(1, "larger than 64 MB"), (2, "ok")]


def test_yaml_aliases_cannot_explode_or_loop(read):
    levels = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
    with pytest.raises(LogError, match="aliases expand"):
        read(f"a0: &a0 [x]\n{levels}interactions:\n- request: *a11\n")
    with pytest.raises(LogError, match="contains itself"):
        read("interactions:\n- &a {request: *a}\n")


def test_yaml_tags_and_dates_are_only_data(read):
    body = "{messages: !!python/tuple [2026-01-02, !!python/name:builtins.print x]}"
    [item] = read(f"interactions:\n- request:\n    uri: {URL}\n    parsed_body: {body}\n")
    assert item.request == {"messages": ["2026-01-02", "x"]}


@pytest.mark.parametrize("form", [lines, lambda *records: json.dumps(records), cassette])
def test_memory_does_not_grow_with_the_file(tmp_path, form):
    path = tmp_path / "log"
    path.write_text(form({"request": {"messages": ["x"]}}).replace("x", "x" * 100_000))
    one = path.read_text()
    path.write_text(one.replace("version: 1\n", "---\n") * 200 if one[0] != "[" else f"[{','.join([one[1:-1]] * 200)}]")
    tracemalloc.start()
    try:
        assert sum(isinstance(item, LogEntry) for item in read_log(path)) == 200
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()


@given(st.sampled_from(list(FORMATS)), st.integers(0, 3000), st.integers(0, 40), st.binary(max_size=4))
def test_damage_never_gives_a_traceback(tmp_path, name, at, length, patch):
    data = FORMATS[name].encode()
    at %= len(data)
    (tmp_path / "log").write_bytes(data[:at] + patch + data[at + length :])
    with contextlib.suppress(LogError):
        assert all(isinstance(item, Skipped) or isinstance(item.request, dict) for item in read_log(tmp_path / "log"))


def test_real_recordings_are_read_whole(shared):
    for path in (shared / "recorded" / "formats").iterdir():
        items = list(read_log(path))
        assert len(items) >= 2
        assert all(item.usage["input_tokens"] and item.response_id and not item.warning for item in items)
    for path in (shared / "recorded").glob("*/*.jsonl"):
        records = [json.loads(line) for line in path.read_bytes().splitlines()]
        assert [(item.request, item.usage) for item in read_log(path)] == [(r["request"], r["usage"]) for r in records]


@pytest.mark.parametrize("added", [{"usage": USAGE}, {"response": RESPONSE}])
def test_what_a_logger_added_to_a_body_is_read(read, added):
    [entry] = read(lines(REQUEST | {"timestamp": ISO} | added))
    assert (entry.request, entry.usage, entry.time) == (REQUEST, USAGE, EPOCH)


def test_openrouters_option_is_no_usage(read):
    body = REQUEST | {"usage": {"include": True}}
    [entry] = read(lines(body))
    assert (entry.request, entry.usage) == (body, None)
