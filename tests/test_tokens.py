import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.tokens import request_errors
from warmprompt.tokens import estimate, framing

FAMILIES = ["default", "claude", "claude-new", "openai", "gemini", "deepseek"]

# Each with its count under o200k_base.
SAMPLES = {
    "english": (
        50,
        (
            "Before you change a file, read it and the tests that cover it. Keep each change small, exp"
            "lain why it is needed, and run the whole suite when you are done. If a test fails, find th"
            "e cause instead of working around it."
        ),
    ),
    "code": (
        54,
        (
            "def load(path: Path, retries: int = 3) -> dict[str, int]:\n    for attempt in range(retries"
            '):\n        if path.exists():\n            return json.loads(path.read_text(encoding="utf-8"'
            "))\n    raise FileNotFoundError(path)\n"
        ),
    ),
    "json": (
        47,
        (
            '{"name":"read_file","description":"Read a file from disk.","input_schema":{"type":"object"'
            ',"properties":{"path":{"type":"string"},"limit":{"type":"integer","default":2000}},"requir'
            'ed":["path"]}}'
        ),
    ),
    "chinese": (
        39,
        (
            "修改文件之前，请先阅读它以及相关的测试。每次改动都要尽量小，并说明原因。如果测试"
            "失败，应当找出真正的问题，而不是绕过它。"
        ),
    ),
    "russian": (
        28,
        (
            "Прежде чем изменять файл, прочитайте его и связанные с ним тесты. Если тест не проходит, н"
            "айдите причину ошибки."
        ),
    ),
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_short_texts_are_near_a_real_tokenizer(kind):
    count, text = SAMPLES[kind]
    assert estimate(text, "openai") == pytest.approx(count, rel=0.3 if kind == "russian" else 0.15)


def test_only_empty_text_is_free():
    assert [estimate(text) for text in ("", " ", "a", "é", "\ud800")] == [0, 1, 1, 1, 1]


@pytest.mark.parametrize("character", " \na-")
def test_an_endless_run_is_many_tokens(character):
    assert estimate(character * 100_000) > 1000


@given(st.text(), st.text(), st.sampled_from(FAMILIES))
def test_more_text_never_gives_fewer_tokens(first, second, family):
    assert estimate(first + second, family) >= max(estimate(first, family), estimate(second, family))


@given(st.text(), st.text())
def test_lines_add_up(first, second):
    first, second = f"Rule: {first}.\n", f"Rule: {second}.\n"
    assert estimate(first + second) == pytest.approx(estimate(first) + estimate(second), abs=1, rel=0.05)


def test_the_newer_claude_tokenizer_counts_about_a_third_more():
    text = SAMPLES["english"][1]
    assert 1.25 < estimate(text, "claude-new") / estimate(text, "claude") < 1.4


def test_an_unknown_family_is_the_default():
    text = SAMPLES["chinese"][1]
    assert (estimate(text, "other"), framing("other")) == (estimate(text), framing("default"))


def test_the_error_on_held_out_requests_does_not_grow(shared):
    errors = request_errors(shared / "recorded" / "token_counts.jsonl")
    # Just above the measured errors. The aim is 10%, which "claude-new" misses.
    limits = {"claude": 0.07, "claude-new": 0.17, "openai": 0.11, "gemini": 0.09, "deepseek": 0.10}
    for family, limit in limits.items():
        assert statistics.median(map(abs, errors[family]["all"])) < limit, family
