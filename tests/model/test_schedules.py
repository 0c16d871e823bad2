"""When schedules tick, also as clocks change, and what a bad line is told."""

from datetime import UTC, date, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest

from runner.errors import InvalidInput
from runner.model.bundles import Bundle
from runner.model.schedules import SPREAD_SECONDS, Schedule, Timetable

pytestmark = pytest.mark.quick

# The days of 2027 on which each zone's clocks go forward, and back.
CHANGES = [
    ("Europe/Berlin", date(2027, 3, 28), date(2027, 10, 31)),
    ("America/New_York", date(2027, 3, 14), date(2027, 11, 7)),
    ("Australia/Lord_Howe", date(2027, 10, 3), date(2027, 4, 4)),  # by half an hour
    ("America/Havana", date(2027, 3, 14), date(2027, 11, 7)),  # at midnight
    ("Pacific/Chatham", date(2027, 9, 26), date(2027, 4, 4)),
]
every_change = pytest.mark.parametrize(
    ("zone", "day"), [(zone, day) for zone, *days in CHANGES for day in days]
)


def noon(day, zone):
    return datetime(day.year, day.month, day.day, 12, tzinfo=ZoneInfo(zone))


@every_change
@pytest.mark.parametrize("time", ["0 0", "30 0", "30 1", "45 1", "0 2", "15 2", "0 3", "0 8"])
def test_a_daily_job_ticks_once_on_the_day_of_a_clock_change(zone, day, time):
    before = noon(day - timedelta(2), zone)
    assert before.utcoffset() != noon(day, zone).utcoffset()

    times = islice(Timetable(f"{time} * * *", None, zone).times_after(before.timestamp()), 3)

    days = [datetime.fromtimestamp(each, ZoneInfo(zone)).date() for each in times]
    assert days == [day - timedelta(1), day, day + timedelta(1)]


@every_change
def test_a_worker_that_starts_at_any_moment_of_a_change_owes_the_same_ticks(zone, day):
    timetable = Timetable("30 0,1,2 * * *", None, zone)
    start = noon(day - timedelta(1), zone).timestamp()
    times = list(islice(timetable.times_after(start), 6))

    for moment in range(int(start), int(start) + 86400, 600):
        assert timetable.next_after(moment) == min(each for each in times if each > moment)
        passed = [each for each in times if each <= moment]
        assert timetable.last_between(start, moment) == max(passed, default=None)


@every_change
def test_a_frequent_job_keeps_its_pace_through_a_clock_change(zone, day):
    start = noon(day - timedelta(1), zone).timestamp()
    times = islice(Timetable("*/15 * * * *", None, zone).times_after(start), 100)
    assert {later - each for each, later in pairwise(times)} == {900}


def test_the_last_tick_of_a_long_downtime_is_found():
    now = datetime(2027, 1, 1, 0, 0, 30, tzinfo=UTC).timestamp()
    assert Timetable("* * * * *", None, "UTC").last_between(0, now) == now - 30
    assert Timetable(None, 60, "UTC").last_between(0, now) == now - 30


def test_installations_are_spread_evenly_and_each_keeps_its_offset():
    schedule = Schedule(name="digest", cron="0 8 * * *")
    offsets = [schedule.timetable({}, str(number), 0).offset for number in range(10_000)]

    assert 0 <= min(offsets) < max(offsets) < SPREAD_SECONDS
    assert 250 < sum(offset < 1 for offset in offsets) < 420
    assert schedule.timetable({}, "7", 99).offset == offsets[7]


def read(text):
    manifest = f'name = "a"\n{text}'
    return Bundle.of({"app.toml": manifest.encode(), "handler.py": b"def handler(p): pass"})


SCHEDULE = '[[schedule]]\nname = "s"\n'
DAILY = SCHEDULE + 'cron = "0 8 * * *"\n'


@pytest.mark.parametrize(
    ("text", "line", "example"),
    [
        (SCHEDULE + 'cron = "0 25 * * *"', 4, "0 8 * *"),
        (SCHEDULE + 'cron = "0 0 8 * * *"', 4, "0 8 * *"),
        (SCHEDULE + 'cron = "0 0 30 2 *"', 4, "0 8 * *"),
        (SCHEDULE + 'every = "often"', 4, '"'),
        (SCHEDULE, 2, 'every = "15m"'),
        (DAILY + 'timezone = "Berlin"', 5, "Europe/Berlin"),
        (DAILY + 'timezone = "../../etc/passwd"', 5, "Europe/Berlin"),
        (DAILY + 'timezone_iparam = "zone"', 5, "[iparams"),
        (DAILY + 'call = "missing:digest"', 5, "missing"),
        (DAILY + DAILY, 6, "name"),
        ('[[on]]\nevents = "a"\nthrottle = "10 a second"', 4, "10/s"),
        ('[[on]]\nevents = "a"\nthrottle = 10', 4, "10/s"),
        ('[[network]]\nhost = "a.test"\nrate = "0/s"', 4, "10/s"),
        ('[[on]]\nevents = "a"\ndebounce = { key = "a..b", wait = "5s" }', 4, "."),
        ('[[on]]\nevents = "a"\ndebounce = { wait = "5m", at_most = "1m" }', 4, 'wait = "5s"'),
    ],
)
def test_a_bad_value_is_refused_with_its_line_and_an_example(text, line, example):
    with pytest.raises(InvalidInput) as refused:
        read(text)
    assert f"line {line}" in str(refused.value)
    assert example in str(refused.value)


def test_values_may_be_typed_loosely():
    text = SCHEDULE + 'cron = " 0  8 * * mon-fri "\ntimezone = "europe/berlin "\n'
    manifest = read(text + '[[on]]\nevents = "a"\nthrottle = " 10 / Min"').manifest

    [schedule] = manifest.schedule
    assert (schedule.cron, schedule.timezone) == ("0 8 * * mon-fri", "Europe/Berlin")
    assert manifest.on[0].throttle == "10/m"
