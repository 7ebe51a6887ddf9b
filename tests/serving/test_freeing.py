"""A service answers for a long time, so a request must leave nothing behind."""

import gc
import weakref
from contextlib import suppress

import anyio
import pytest

import runoff


class Question:
    pass


@pytest.mark.anyio
async def test_a_request_that_met_a_bug_is_freed():
    async def generate(task, call):
        raise NameError("a slip")

    question = Question()
    held = weakref.ref(question)
    with suppress(NameError):
        await runoff.answer("vote:n=2", generate, question)
    del question
    await anyio.sleep(0.02)  # asyncio holds the callback that woke us until its next turn.
    gc.collect()

    assert held() is None
