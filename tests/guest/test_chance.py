"""A seed reproduces a run's random numbers, and playback its clock too."""

DRAW = "import random, secrets, uuid\nreturn [random.random(), uuid.uuid4(), secrets.token_hex()]"
NOON = 1_704_110_400.0


def test_random_numbers_and_uuids_differ_between_runs(box):
    draws = [box.result(DRAW) for _ in range(3)]
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [3, 3, 3]


def test_a_seed_repeats_random_and_uuid4_but_not_secrets(box):
    first, second = (box.result(DRAW, seed="ab") for _ in range(2))
    assert first[:2] == second[:2]
    assert first[2] != second[2]


def test_playback_repeats_even_secrets(box):
    first, again, other = (box.result(DRAW, seed=seed, clock=NOON) for seed in ("ab", "ab", "cd"))
    assert first == again
    assert not set(first) & set(other)


def test_playback_stops_every_clock_and_sleep_moves_them(box):
    body = """
        import time
        from datetime import UTC, date, datetime
        before = [time.time(), time.time_ns(), datetime.now(UTC), datetime.utcnow(), date.today()]
        time.sleep(3600)
        return [*before, time.strftime("%H:%M"), time.gmtime().tm_hour, time.asctime()]
    """
    assert box.result(body, clock=NOON) == [
        *(NOON, int(NOON) * 10**9, "2024-01-01T12:00:00Z", "2024-01-01T12:00:00", "2024-01-01"),
        *("13:00", 13, "Mon Jan  1 13:00:00 2024"),
    ]


def test_a_stopped_clock_still_works_as_a_log_formatters_converter(box):
    body = """
        import logging, time
        logging.Formatter.converter = time.gmtime
        return logging.Formatter("%(asctime)s").format(logging.makeLogRecord({}))
    """
    assert box.result(body, clock=NOON) == "2024-01-01 12:00:00,000"


def test_a_loop_that_waits_for_a_stopped_clock_ends(box):
    body = "import time\nend = time.time() + 2\nwhile time.time() < end: pass\nreturn 'ended'"
    assert box.result(body, clock=NOON) == "ended"
