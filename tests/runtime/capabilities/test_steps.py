import pytest

from runner.runtime.capabilities.steps import MAX_STEPS, MAX_VALUE

QUICK = '[retry]\nattempts = 3\nfirst_delay = "10ms"'


def test_a_finished_step_is_not_called_again_and_a_failed_one_is(run):
    code = """
    from runner.sdk import state, step
    def second(attempt):
        state.increment("second")
        return 1 / (attempt - 1)
    def handler(payload):
        step("nothing", lambda: state.increment("nothing") and None)
        first = step("first", lambda: state.increment("first"))
        step("second", lambda: second(payload.meta.attempt))
        return [first, state.get("nothing"), state.get("first"), state.get("second")]
    """
    result = run(code, QUICK)

    assert (result.attempt, result.result) == (2, [1, 1, 1, 2])


def test_async_steps_run_together_and_are_kept(run):
    code = """
    import asyncio
    from runner.sdk import Retry, state, step
    async def count(key):
        await asyncio.sleep(0)
        return state.increment(key)
    async def handler(payload):
        counts = await asyncio.gather(*(step(key, lambda key=key: count(key)) for key in "abc"))
        if payload.meta.attempt == 1:
            raise Retry(after=0)
        return counts
    """
    result = run(code, QUICK)

    assert (result.attempt, result.result) == (2, [1, 1, 1])


def test_a_step_gives_the_same_json_value_the_first_time_and_later(run):
    code = """
    import datetime
    from runner.sdk import Retry, state, step
    def handler(payload):
        value = repr(step("s", lambda: (datetime.date(2026, 1, 31), {1: 2}, 2**70)))
        if state.set("first", value, if_absent=True):
            raise Retry(after=0)
        return [state.get("first"), value]
    """
    assert run(code, QUICK).result == [repr(["2026-01-31", {"1": 2}, 2**70])] * 2


def test_each_run_has_its_own_steps(run, server, name):
    code = """
    from runner.sdk import step
    def handler(payload):
        return step("s", lambda: payload.event)
    """
    assert [run(code, event=1).result, server.run(name, 2).result] == [1, 2]


def test_a_secret_from_a_stored_step_is_still_masked(run):
    code = """
    from runner.sdk import Retry, state, step
    def sign_in():
        state.set("token", "token-from-step", secret=True)
        return "token-from-step"
    def handler(payload):
        token = step("sign in", sign_in)
        if payload.meta.attempt == 1:
            raise Retry(after=0)
        return token
    """
    assert run(code, QUICK).result == "***"


@pytest.mark.parametrize(
    ("body", "kind", "told"),
    [
        ("step('a', int), step('a', int)", "fail", "'a' was used twice"),
        ("step('a', object)", "output", "step 'a'"),
        (f"step('a', lambda: 'x' * {MAX_VALUE})", "policy", "256KiB"),
        (f"[step(str(n), int) for n in range({MAX_STEPS + 1})]", "policy", "1,000 steps"),
        ("step('a', int())", "fail", "lambda"),
    ],
)
def test_a_misused_step_ends_the_run_and_says_why(run, body, kind, told):
    code = f"from runner.sdk import step\ndef handler(payload):\n    {body}"

    result = run(code, QUICK + '\n[limits]\ntimeout = "120s"')

    assert (result.attempt, result.error.kind) == (1, kind)
    assert told in result.error.message
