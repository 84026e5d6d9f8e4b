import json

import httpx2
import openai
import pytest

from examples.agent import Agent

SCRIPT = [
    ("todo", {"items": ["read the greeting", "fix the typo"]}),
    ("read", {"path": "src/hello.py"}),
    ("todo", {"items": ["fix the typo"]}),
    ("edit", {"path": "src/hello.py", "old": "Helo", "new": "Hello"}),
    ("todo", {"items": []}),
]


class ScriptedModel:
    """Answers with SCRIPT. Given a server, it sends each request there too and passes on the real usage."""

    def __init__(self, server=None):
        self.server, self.requests, self.usages = server, [], []
        http_client = httpx2.Client(transport=httpx2.MockTransport(self.answer))
        self.client = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="none", http_client=http_client)

    def answer(self, http_request):
        step, request = len(self.requests), json.loads(http_request.content)
        self.requests.append(request)
        message = {"role": "assistant", "content": "Fixed."}
        if step < len(SCRIPT):
            function = {"name": SCRIPT[step][0], "arguments": json.dumps(SCRIPT[step][1])}
            message = {
                "role": "assistant",
                "tool_calls": [{"id": f"c{step}", "type": "function", "function": function}],
            }
        reply = {"choices": [{"index": 0, "message": message}]}
        if self.server:
            real = openai.OpenAI(base_url=f"{self.server.url}/v1", api_key="none")
            self.usages.append(real.chat.completions.create(**request, max_tokens=1).usage)
            reply["usage"] = self.usages[-1].to_dict()
        return httpx2.Response(200, json=reply)


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    (root / "src").mkdir(parents=True)
    (root / "AGENTS.md").write_text("Keep edits small.")
    (root / "src" / "AGENTS.md").write_text("Use double quotes.")
    (root / "src" / "hello.py").write_bytes(b'print("Helo")\r\n')
    (tmp_path / "outside.txt").write_text("Helo")
    return root


def test_the_agent_edits_the_file_and_sees_its_rules_and_its_current_steps(project):
    model = ScriptedModel()
    assert Agent(model.client, "local", project).run("Fix the typo.") == "Fixed."
    assert (project / "src" / "hello.py").read_bytes() == b'print("Hello")\r\n'

    heads = {request["messages"][0]["content"] for request in model.requests}
    assert len(heads) == 1
    assert "Keep edits small." in heads.pop()
    texts = [json.dumps(request) for request in model.requests]
    assert ["- read the greeting" in text for text in texts] == [False, True, True, False, False, False]
    assert ["Use double quotes." in text for text in texts] == [False, False, True, True, True, True]


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("edit", '{"path": "../outside.txt", "old": "Helo", "new": "Hello"}', "outside the project"),
        ("edit", '{"path": "src/hello.py", "old": "absent", "new": ""}', "occurs 0 times"),
        ("read", '{"path": "missing.py"}', "missing.py"),
        ("read", '{"file": "src/hello.py"}', "file"),
        ("read", '{"path": ', "Expecting value"),
        ("todo", '{"items": "one step"}', "must be a list"),
        ("shell", "{}", "read, edit, todo"),
    ],
)
def test_a_bad_tool_call_goes_back_to_the_model_and_changes_nothing(project, name, arguments, complaint):
    result = Agent(ScriptedModel().client, "local", project).use(name, arguments)
    assert result.startswith("Error: ")
    assert complaint in result
    assert (project.parent / "outside.txt").read_text() == "Helo"


@pytest.mark.engine
def test_on_the_real_server_each_call_reuses_all_of_the_last_but_the_todo_list(project, server):
    model = ScriptedModel(server)
    Agent(model.client, "local", project).run("Fix the typo.")
    assert len(model.usages) == len(SCRIPT) + 1
    for before, after in zip(model.usages, model.usages[1:], strict=False):
        assert before.prompt_tokens - after.prompt_tokens_details.cached_tokens < 50
