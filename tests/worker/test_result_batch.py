import asyncio

import pytest

from runner.worker.result_batch import ResultBatch

pytestmark = pytest.mark.quick


async def test_a_release_passes_over_a_member_that_was_cancelled():
    released = []
    batch = ResultBatch(3600, released.append)
    first, cancelled, last = map(batch.join, "abc")
    cancelled.cancel()
    batch.release()
    await asyncio.gather(first, last)
    assert (released, list(batch.members)) == ([["a", "c"]], [])


async def test_each_batch_goes_on_by_itself_if_nothing_releases_it():
    released = []
    batch = ResultBatch(0.001, released.append)
    await asyncio.gather(batch.join("a"), batch.join("b"))
    await batch.join("c")
    assert released == [["a", "b"], ["c"]]
