"""Rules and handlers that several tests use."""

REFUNDS = """
[[rule]]
name = "huge refunds"
action = "billing"
effect = "deny"
above.amount = 100000

[[rule]]
name = "large refunds"
action = "billing"
effect = "require_approval"
match.operation = "refund"
above.amount = 100
"""
REFUNDING = """
from runner.sdk import policy

def handler(payload):
    for amount in payload.event["amounts"]:
        policy.check_and_enforce("billing", operation="refund", amount=amount)
    return "refunded"
"""
WAITING = ("awaiting_approval",)


def network_of(stand_in):
    return f'[[network]]\nhost = "{stand_in.url.removeprefix("http://")}"\n'
