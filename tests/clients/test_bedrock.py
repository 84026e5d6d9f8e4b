"""`wrap` on boto3's bedrock-runtime client."""

import copy
import datetime
import uuid
from itertools import count

import boto3
import botocore.session
import pytest
from botocore.credentials import RefreshableCredentials
from clients.clouds import BEDROCK_OPUS, Bedrock
from clients.link import links
from clients.provider import IDENTITY, PROMPT, URL, App, in_reading_order, todo_in

from warmprompt import PromptError, conversation_of, in_conversation, unwrap, wrap
from warmprompt.clients.call import Call

GO_ON = {"role": "user", "content": [{"text": "Go on."}]}
REQUEST = {"modelId": BEDROCK_OPUS, "messages": [GO_ON]}


def totals(client):
    with conversation_of(client) as chat:
        return chat.totals()


@pytest.mark.parametrize("streams", [False, True])
def test_a_conversation_keeps_its_prefix_and_its_thinking_on_any_worker(streams, caplog):
    provider, history = Bedrock(), [GO_ON]
    app = App(provider, bare=provider.client())
    for app.todo, worker in zip(("todo-a", "todo-b", "todo-c"), links(3), strict=True):
        client, request = app.client(store=worker), REQUEST | {"messages": history}
        before = copy.deepcopy(request)
        list(client.converse_stream(**request)["stream"]) if streams else client.converse(**request)
        assert (request, todo_in(in_reading_order(provider.bodies[-1]))) == (before, app.todo)
        history = [*history, provider.response()["output"]["message"], GO_ON]
    first, _, last = provider.bodies
    assert [part.get("text") for part in last["system"]] == [part.get("text") for part in first["system"]]
    assert (str(last).count("signature-"), "cachePoint" in str(last)) == (2, True)
    assert (totals(client).usage.read, type(client)) == (6000, type(app.bare))
    assert provider.requests[-1].headers["Authorization"].startswith(b"AWS4")
    assert not caplog.records


def test_a_stream_is_given_to_the_call_as_the_whole_response_would_be(monkeypatch):
    provider, finished = Bedrock(), []
    provider.calls_tool = True

    async def finish(self, response=None):
        finished.append(response)

    monkeypatch.setattr(Call, "finish", finish)
    events = list(wrap(provider.client(), "chat").converse_stream(**REQUEST)["stream"])
    assert events == [{kind: payload} for kind, payload in provider.events()]
    assert finished[0].pop("ResponseMetadata")["RequestId"] == "request-1"
    assert finished[0] == provider.response()


def test_a_stream_is_recorded_before_its_last_event_and_under_the_id_that_it_began_with():
    name, client = uuid.uuid4(), wrap(Bedrock().client())
    with in_conversation(name):
        stream = client.converse_stream(**REQUEST)["stream"]
    assert "messageStart" in next(iter(stream))
    seen = {next(iter(event)): totals(wrap(client, name)).calls for event in stream}
    assert (seen["messageStop"], seen["metadata"]) == (0, 1)
    stream.close()


def test_the_original_an_unwrapped_copy_and_other_operations_go_as_written():
    provider = Bedrock()
    bare = provider.client()
    client = wrap(bare, uuid.uuid4(), prompt=PROMPT, context=App())
    bare.converse(**REQUEST)
    unwrap(client).converse(**REQUEST)
    client.invoke_model(modelId=BEDROCK_OPUS, body='{"messages": []}')
    assert provider.bodies == [{"messages": [GO_ON]}, {"messages": [GO_ON]}, {"messages": []}]


def test_the_providers_errors_pass_through():
    provider = Bedrock()
    client, provider.errors = wrap(provider.client(), uuid.uuid4()), ["Too long."]
    with pytest.raises(client.exceptions.ValidationException, match="Too long"):
        client.converse(**REQUEST)
    assert (len(provider.bodies), totals(client).calls) == (1, 0)


def test_other_keys_are_kept_apart_and_credentials_that_refresh_are_not():
    provider, name, numbers = Bedrock(), uuid.uuid4(), count()

    def assume_role():
        soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=1)
        return {"access_key": f"key{next(numbers)}", "secret_key": "s", "token": "t", "expiry_time": soon.isoformat()}

    session = botocore.session.Session()
    session._credentials = RefreshableCredentials.create_from_metadata(assume_role(), assume_role, "sts")
    rotating = provider.client(session=boto3.Session(botocore_session=session))
    for client in (rotating, rotating, provider.client("one")):
        wrap(client, name).converse(**REQUEST, system=[{"text": IDENTITY}])
    assert len({request.headers["Authorization"].partition(b"/")[0] for request in provider.requests}) == 3
    clients = rotating, provider.client("one"), provider.client("two")
    assert [totals(wrap(client, name)).calls for client in clients] == [2, 1, 0]


def test_a_client_of_another_service_is_refused():
    session = boto3.Session(aws_access_key_id="dummy", aws_secret_access_key="dummy", region_name="us-east-1")
    with pytest.raises(PromptError, match="bedrock-runtime"):
        wrap(session.client("bedrock", endpoint_url=URL))
