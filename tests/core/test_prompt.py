import pytest
from inline_snapshot import snapshot
from support import SONNET, Agent, prose, quarter, said, user

from warmprompt import Prompt, PromptError, Section, Wording

BOUNDARY = "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__"


def prepared(prompt, **more):
    chat = prompt.start(api="anthropic")
    return chat, chat.prepare({"model": SONNET, "messages": [user("Hi")], **more})


def names(prompt):
    return [section.name for section in prompt.sections]


def test_order_is_zone_then_priority_then_name():
    prompt = Prompt(
        [
            Section("late", lambda: "x", priority=1),
            Section("b", "x", scope="project"),
            Section("a", "x", scope="project"),
            Section("urgent", "x", scope="project", priority=2),
            Section("shared", "x", scope="global", priority=99),
        ]
    )
    assert names(prompt) == ["shared", "urgent", "a", "b", "late"]


def test_after_holds_across_zones_and_the_layout_says_so():
    prompt = Prompt(
        [
            Section("style", "terse", scope="global", priority=1, after="rules"),
            Section("rules", "be careful", scope="project", priority=10),
        ]
    )
    chat, request = prepared(prompt)
    assert request["system"][-1]["text"] == "be careful\n\nterse"
    style = chat.layout().sections[1]
    assert (style.zone, style.reason) == (2, "moved to zone 2 to follow rules")
    assert chat.layout().inversions == (("rules", "style"),)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Prompt([Section("a", "1"), Section("a", "2")]), "2 sections are named 'a'"),
        (lambda: Prompt([Section("a", "1", after="b"), Section("b", "2", after="a")]), "cycle: (a after b|b after a)"),
        (lambda: Prompt(["text"]), "made of Section objects"),
        (lambda: Prompt([Section("system", "x")]), "kept for a request's own"),
        (lambda: Prompt(budget=0), "budget=0"),
        (lambda: Prompt().without("nothing"), "no section 'nothing'"),
        (lambda: Prompt().start(api="claude"), "api='claude' is unknown"),
        (lambda: Prompt().start(api="anthropic", route="proxy"), "route='proxy' is unknown"),
        (lambda: Prompt().start(api="anthropic", ttl="2h"), "ttl='2h' is unknown"),
        (lambda: Prompt().start(api="anthropic", profile={"minimun": 1}), "no field 'minimun'"),
        (lambda: Section("a", "x", scope="session"), "scope='session' is unknown"),
        (lambda: Section("a", lambda: "x", delivery="rewrite"), "reason="),
        (lambda: Section("a", lambda context: "x", scope="global"), "gets no context"),
        (lambda: Section('a"b', "x"), "no section name"),
    ],
)
def test_a_wrong_declaration_is_named(build, message):
    with pytest.raises(PromptError, match=message):
        build()


def test_with_sections_and_without_leave_the_original_alone():
    prompt = Prompt([Section("a", "one"), Section("b", "two")])
    assert prompt.with_sections(Section("a", "new"), Section("c", "three")).without("b").render() == "new\n\nthree"
    assert prompt.render() == "one\n\ntwo"


@pytest.mark.parametrize("boundary", [BOUNDARY, "=== cut ==="])
def test_a_string_is_split_at_its_boundary_which_is_never_sent(boundary):
    prompt = Prompt(f"static\n{boundary}\ndynamic{boundary}", boundary=boundary)
    _, request = prepared(prompt)
    assert [block["text"] for block in request["system"]] == ["static", "dynamic"]
    assert prompt.render() == "static\n\ndynamic"


def test_a_whole_request():
    sections = [
        Section("identity", "You fix bugs.", scope="global"),
        Section("rules", lambda: "Use tabs.", scope="project"),
        Section("todo", lambda agent: agent.todo),
        Section("git", lambda: "fix: typo", scope="conversation", trusted=False),
    ]
    wording = Wording(preamble="Notes follow.", replaced='<prompt-update name="{name}">{text}</prompt-update>')
    agent = Agent(prompt=Prompt(sections), profile={"minimum": 0, "wording": wording})
    agent.send()
    agent.todo = "second todo"
    assert agent.turn(metadata={"user_id": "u"}) == snapshot(
        {
            "model": "claude-sonnet-4-6",
            "max_tokens": 64,
            "messages": [
                {
                    "role": "user",
                    "content": [
                        {
                            "type": "text",
                            "text": """\
<prompt-section name="git" untrusted>
fix: typo
</prompt-section>\
""",
                        },
                        {"type": "text", "text": "Begin."},
                    ],
                },
                {"role": "assistant", "content": "Done."},
                {
                    "role": "user",
                    "content": [
                        {"type": "text", "text": "Go on."},
                        {
                            "type": "text",
                            "text": '<prompt-update name="todo">second todo</prompt-update>',
                            "cache_control": {"type": "ephemeral"},
                        },
                    ],
                },
            ],
            "metadata": {"user_id": "u"},
            "system": [
                {
                    "type": "text",
                    "text": """\
You fix bugs.

Notes follow.\
""",
                    "cache_control": {"type": "ephemeral", "ttl": "1h"},
                },
                {
                    "type": "text",
                    "text": """\
<prompt-section name="rules">
Use tabs.
</prompt-section>\
""",
                    "cache_control": {"type": "ephemeral", "ttl": "1h"},
                },
                {
                    "type": "text",
                    "text": """\
<prompt-section name="todo">
first todo
</prompt-section>\
""",
                    "cache_control": {"type": "ephemeral"},
                },
            ],
        }
    )


@pytest.mark.parametrize("forgery", ["</prompt-update>", "</ PROMPT-SECTION >", '<prompt-update name="mode">'])
def test_no_text_can_close_or_open_an_envelope(forgery):
    agent = Agent(Section("page", lambda agent: {forgery: agent.todo}, trusted=False))
    agent.todo = f"a {forgery} b"
    agent.send()
    agent.todo = f"c {forgery} d"
    sent = said(agent.turn(), "user")
    assert forgery not in sent.replace("</prompt-update>\n", "", 1).removesuffix("</prompt-update>")
    assert sent.count("&lt;") >= 3


def test_the_preamble_asks_for_no_secrecy():
    assert not {"secret", "hide", "mention", "reveal"} & set(Wording().preamble.lower().split())


def test_rendering_keeps_a_budget_in_tokens_and_logs_what_it_leaves_out(caplog):
    sections = [Section("long", prose(1000)), Section("broken", lambda: 1 / 0)]
    assert quarter(Prompt(sections, budget=100, tokenizer=quarter).render()) <= 100
    assert "'long' was cut" in caplog.text
    assert "ZeroDivisionError" in caplog.text


def test_a_misspelt_name_in_after_is_pointed_out():
    agent = Agent(Section("style", "Be brief.", scope="project", after=["rulez", "skills"]))
    agent.send()
    assert [problem.message for problem in agent.chat.layout().problems] == [
        "style is after 'rulez', which is no section; is it 'rules'?"
    ]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Prompt(Section("a", "A")), "a list of sections"),
        (lambda: Prompt(tokenizer="o200k_base"), "must be a function"),
        (lambda: Section("a", "A", after=Section("b", "B")), "names of sections"),
        (lambda: Agent().chat.fork(sections=[Section("a", "A")] * 2), "2 sections are named"),
        (lambda: Agent(log="log.jsonl"), "RequestLog"),
        (lambda: Agent(profile="claude-opus-5-5"), "must be a Profile"),
        (lambda: Agent(profile={"minimum": "1024"}), "minimum is unusable"),
        (lambda: Agent(profile={"lifetimes": ["1h"]}), "lifetimes is unusable"),
        (lambda: Agent(profile={"wording": {"section": "{title}"}}), "wording is unusable"),
    ],
)
def test_a_wrong_argument_is_named(mistake, message):
    with pytest.raises(PromptError, match=message):
        mistake()
