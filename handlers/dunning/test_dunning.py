import pytest


@pytest.fixture(autouse=True)
def platform(app):
    app.tools["get_customer"] = lambda id: {"name": "Cafe", "email": "cafe@example.com"}
    app.http.respond("POST", "https://mail.example.com/send", status=202)


def test_a_failed_payment_leads_to_a_reminder_three_days_later(app):
    assert app.run("payment_failed").result == {"failures": 1, "scheduled": True}
    [due] = app.emitted
    assert (due.type, due.delay) == ("reminder_due", 72 * 3600)

    assert app.run(due.type, due.data).result == {"mailed": "cafe@example.com"}
    assert app.http.calls[0].json["subject"] == "Reminder: invoice inv_1002 is unpaid"


def test_paying_calls_the_reminder_off(app):
    app.run("payment_failed")
    app.run("invoice_paid")

    assert app.run("reminder_due").result == {"mailed": None}
    assert app.http.calls == []


def test_reminders_stop_at_the_limit(app):
    app.state["failures/inv_1002"] = 3

    assert app.run("payment_failed").result == {"failures": 4, "scheduled": False}
    assert app.emitted == []


def test_a_retry_counts_and_schedules_nothing_more(app):
    app.run("payment_failed")

    assert app.retry().result["failures"] == 1
    assert len(app.emitted) == 1
