import pytest


@pytest.fixture(autouse=True)
def mail(app):
    app.http.respond("POST", "https://mail.example.com/send", json={})


def subjects(app):
    return [call.json["subject"] for call in app.http.calls]


def test_an_invoice_that_is_paid_in_time_gets_no_reminder(app):
    assert app.run("invoice_sent").status == "waiting"
    assert app.advance("71h") == []

    [run] = app.deliver("invoice_paid")

    assert (run.result, subjects(app)) == ("paid on time", [])


def test_one_reminder_goes_out_after_three_days(app):
    app.run("invoice_sent")
    assert app.deliver("invoice_paid", {"invoice": {"id": "another"}}) == []

    [run] = app.advance("3d")
    assert run.waiting_for.name == "late"

    [run] = app.deliver("invoice_paid")
    assert (run.result, subjects(app)) == ("paid late", ["Invoice inv_1001 is unpaid"])


def test_the_digest_lists_what_is_overdue_until_it_is_written_off(app):
    app.run("invoice_sent")
    app.advance("4d")

    assert app.fire("digest").result == {"overdue": 1}
    assert app.http.calls[-1].json["text"] == "inv_1001"

    [run] = app.advance("90d")
    assert (run.result, app.fire("digest").result) == ("written off", {"overdue": 0})
