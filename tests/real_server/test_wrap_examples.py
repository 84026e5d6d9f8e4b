import difflib
import inspect

import pytest

from examples import wrap_after, wrap_before


def test_the_second_example_only_adds_an_import_and_a_call():
    changes = difflib.ndiff(*(inspect.getsource(example).splitlines() for example in (wrap_before, wrap_after)))
    assert [line for line in changes if line[0] in "+-" and line[1:].strip()] == [
        "+ from warmprompt import wrap",
        '+     client = wrap(client, conversation="chat-42", route="self-hosted")',
    ]


@pytest.mark.engine
def test_only_with_wrap_does_each_call_reuse_the_one_before(server):
    def reuses(example):
        server.clear_cache()
        usages = example.main(server.url)
        sent = [usage.input_tokens + usage.cache_read_input_tokens for usage in usages]
        return [usage.cache_read_input_tokens >= before for before, usage in zip(sent, usages[1:], strict=False)]

    assert reuses(wrap_before) == [False] * 5
    assert reuses(wrap_after) == [True] * 5
