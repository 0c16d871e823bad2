import pytest

from runner.model.causes import cause_of

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    "messages",
    [
        [f"customer {number} is closed" for number in (1, 99, 100, 159, 12345)],
        [f"order {number} not found" for number in range(100, 600)],
        [f"user {number} unauthorized" for number in range(100, 600)],
        [f"customer 7 returned {number} items" for number in range(100, 600)],
        [f"error {number}: closed" for number in range(100, 600)],
        ["amount 1,200.50 is too high", "amount 7 is too high"],
        ["no such customer: cus_NffrFeUfNV", "no such customer: cus_8fj2"],
        ["ann@a.example bounced", "b.o+b@mail.b.example bounced"],
        ["late at 2026-01-31T10:00:00Z\nfirst", "late at 2026-02-01T09:30:12Z\nsecond"],
    ],
)
def test_failures_that_differ_only_in_their_particulars_have_one_cause(messages):
    assert len({cause_of("failed", message) for message in messages}) == 1


@pytest.mark.parametrize(
    "messages",
    [
        ["KeyError: 'total'", "KeyError: 'customer'"],
        ["HTTP 401 from the CRM", "HTTP 503 from the CRM"],
        ["Client error '404 Not Found'", "Client error '410 Gone'"],
        ["HTTPError: 503", "HTTPError: 401"],
        ["Stripe responded 401", "Stripe responded 500"],
        ["HTTP/1.1 500", "HTTP/1.1 404"],
        ["status_code=429", "status_code=400"],
        ["404 Client Error: for url", "403 Client Error: for url"],
        ["Boto3Error: refused", "Oauth2Error: refused"],
    ],
)
def test_other_failures_stay_apart(messages):
    assert len({cause_of("runtime", message) for message in messages}) == len(messages)
