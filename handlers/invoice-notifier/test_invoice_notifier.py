import pytest

CRM = "https://crm.example.com/api/payments"
CHAT = "https://chat.example.com/hooks/*"


@pytest.fixture(autouse=True)
def customers(app):
    app.tools["get_customer"] = lambda id: {"name": "Cafe", "email": f"{id}@example.com"}


def test_a_payment_is_booked_and_announced(app):
    app.http.respond("POST", CRM, json={"id": "pay_1"})
    app.http.respond("POST", CHAT, text="ok")

    run = app.run("invoice_paid")

    assert run.result == {"payment": "pay_1", "text": "Cafe paid 1,249.00 EUR"}
    booking, message = app.http.calls
    assert booking.json == {"email": "cus_7@example.com", "amount": "1249.00", "currency": "EUR"}
    assert booking.headers["authorization"] == "Bearer example-crm-key"
    assert message.json == {"text": "Cafe paid 1,249.00 EUR"}


def test_yen_have_no_cents(app):
    app.http.respond("POST", "*", json={"id": "pay_1"})
    event = app.sample("invoice_paid")
    event["invoice"] |= {"total": 5000, "currency": "jpy"}

    assert app.run("invoice_paid", event).result["text"] == "Cafe paid 5,000 JPY"


def test_a_retry_does_not_book_the_payment_again(app):
    app.http.respond("POST", CRM, json={"id": "pay_1"})
    app.http.respond("POST", CHAT, status=429, headers={"Retry-After": "30"})
    app.http.respond("POST", CHAT, text="ok")

    assert app.run("invoice_paid").error.kind == "retry"
    assert app.retry().result["payment"] == "pay_1"
    assert [call.url for call in app.http.calls].count(CRM) == 1


def test_a_refused_key_ends_the_run(app):
    app.http.respond("POST", CRM, status=401)

    error = app.run("invoice_paid").error

    assert error.kind == "fail"
    assert "crm.example.com refused the credentials" in error.message


def test_the_chat_webhook_stays_out_of_errors(app):
    app.http.respond("POST", CRM, json={"id": "pay_1"})
    app.http.respond("POST", CHAT, status=500)

    run = app.run("invoice_paid")

    assert run.error.kind == "runtime"
    assert "example-channel" not in run.model_dump_json()
