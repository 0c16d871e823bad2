import pytest

from runner.model.usage import Used, added, as_csv, hours_of

pytestmark = pytest.mark.quick


def used(seq, time):
    return Used(seq, time, "acme", "crm", 1, 1, 1500, 2)


def test_a_result_is_counted_once_however_often_it_is_read():
    results = [used(1, 10), used(2, 3599.9), used(3, 3600)]
    week = added(added(added(None, results[:2]), results), results[:1])
    assert as_csv(hours_of("acme.crm.0", week)).splitlines() == [
        "tenant,app,hour,runs,attempts,cpu_ms,http_calls",
        "acme,crm,1970-01-01T00:00:00.000Z,2,2,3.0,4",
        "acme,crm,1970-01-01T01:00:00.000Z,1,1,1.5,2",
    ]


def test_a_number_that_is_given_out_again_after_a_power_loss_is_counted():
    before = added(None, [used(1, 10), used(2, 11)])
    after = added(added(before, [used(2, 50)]), [used(1, 10), used(2, 50)])
    assert [each.runs for each in hours_of("acme.crm.0", after)] == [3]
