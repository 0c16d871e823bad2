import asyncio

from runner.worker.bunch import Bunch


async def test_a_release_passes_over_a_member_that_was_cancelled():
    released = []
    bunch = Bunch(3600, released.append)
    first, cancelled, last = map(bunch.join, "abc")
    cancelled.cancel()
    bunch.release()
    await asyncio.gather(first, last)
    assert (released, list(bunch.members)) == ([["a", "c"]], [])


async def test_each_bunch_goes_on_by_itself_if_nothing_releases_it():
    released = []
    bunch = Bunch(0.001, released.append)
    await asyncio.gather(bunch.join("a"), bunch.join("b"))
    await bunch.join("c")
    assert released == [["a", "b"], ["c"]]
