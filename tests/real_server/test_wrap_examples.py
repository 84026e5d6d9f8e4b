import difflib
import inspect
from itertools import pairwise

import pytest

from examples import wrap_after, wrap_before


def test_the_second_example_only_adds_an_import_and_a_call():
    changes = difflib.ndiff(*(inspect.getsource(example).splitlines() for example in (wrap_before, wrap_after)))
    assert [line for line in changes if line[0] in "+-" and line[1:].strip()] == [
        "+ from warmprompt import wrap",
        '+     client = wrap(client, conversation="chat-42", route="self-hosted")',
    ]


@pytest.mark.engine
def test_only_with_wrap_does_the_work_of_a_call_stop_growing_with_the_history(server):
    def evaluated(example):
        server.clear_cache()
        # The second call shows `wrap` what changes, and has that taken out of the head.
        return [usage.input_tokens for usage in example.main(server.url)[2:]]

    before, after = evaluated(wrap_before), evaluated(wrap_after)
    assert all(later > earlier + 50 for earlier, later in pairwise(before))
    assert max(after) < min(before)
    assert max(after) - min(after) < 10
