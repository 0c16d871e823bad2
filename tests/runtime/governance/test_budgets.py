import asyncio
from collections import Counter
from decimal import Decimal

import httpx
import nats
import pytest

from runner.client import BudgetExceeded, Client, Forbidden, InvalidInput, NotFound
from runner.clock import SYSTEM_CLOCK
from runner.runtime.governance.budgets import Budgets
from runner.store.table import MemoryTable
from tests.harness import eventually
from tests.runtime.governance.cases import network_of

RETURNS = "def handler(payload):\n    print('started')\n    return 'ran'"


@pytest.fixture(scope="module")
def second(priced, tmp_path_factory):
    with priced.another_api(tmp_path_factory.mktemp("second")) as running:
        yield running


async def race(servers, id, bodies):
    """How many of each status the spends got, sent all at once to each server in turn."""
    headers = {"authorization": f"Bearer {servers[0].token}"}
    limits = httpx.Limits(max_connections=200, max_keepalive_connections=0)
    async with httpx.AsyncClient(headers=headers, limits=limits, timeout=120) as http:
        urls = [f"{each.url}/v1/budgets/{id}/spend" for each in servers]
        sent = (http.post(urls[at % len(urls)], json=body) for at, body in enumerate(bodies))
        return Counter(each.status_code for each in await asyncio.gather(*sent))


@pytest.mark.parametrize("keyed", [False, True])
async def test_200_racing_spends_through_two_processes_accept_exactly_100(
    priced, second, name, keyed
):
    priced.client.create_budget(name, "5.00")
    bodies = [{"amount": "0.05", "key": f"k{at}" if keyed else None} for at in range(200)]
    assert await race([priced, second], name, bodies) == {200: 100, 402: 100}
    status = second.client.budget_status(name)
    assert (status.spent, status.remaining, status.exceeded) == (5, 0, True)


async def test_a_key_spends_once_through_two_processes(priced, second, name):
    priced.client.create_budget(name, 100)
    bodies = [{"amount": 1, "key": f"k{at % 7}"} for at in range(70)]
    assert await race([priced, second], name, bodies) == {200: 70}
    assert priced.client.budget_status(name).spent == 7


def test_the_client_follows_a_budget_from_creation_to_deletion(priced, name):
    client, id = priced.client, f"runs/{name} ü.*"
    assert client.create_budget(id, "0.30").remaining == Decimal("0.30")
    client.spend_with_enforcement(id, 0.1, key="a")
    assert client.enforce_limit(id).spent == Decimal("0.1")
    assert client.can_spend(id, 0.2) and not client.can_spend(id, "0.21")
    assert not client.is_exceeded(id)
    assert client.spend_with_enforcement(id, 0.2).remaining == 0
    assert client.spend_with_enforcement(id, 0.1, key="a").spent == Decimal("0.3")
    assert client.spend(id, 1).spent == Decimal("1.3") and client.is_exceeded(id)
    with pytest.raises(BudgetExceeded):
        client.enforce_limit(id)
    assert client.create_budget(id, 2).remaining == Decimal("0.7")
    client.delete_budget(id)
    for call in (client.budget_status, client.delete_budget, lambda id: client.spend(id, 1)):
        with pytest.raises(NotFound):
            call(id)
    client.create_budget(id, 1)
    assert client.spend(id, 1, key="a").spent == 1


def test_a_refusal_says_how_much_was_asked_and_how_much_remains(priced, name):
    priced.http.put(f"/v1/budgets/{name}", json={"limit": 1.25})
    refusal = priced.http.post(f"/v1/budgets/{name}/spend", json={"amount": 2, "key": "k"})
    assert refusal.status_code == 402
    assert (refusal.json()["requested"], refusal.json()["remaining"]) == ("2", "1.25")
    assert "cannot spend 2: 1.25 of 1.25 remains" in refusal.json()["detail"]
    assert priced.client.spend_with_enforcement(name, 1, key="k").spent == 1


@pytest.mark.parametrize("amount", [-1, "-0.05", "lots", "NaN", "Infinity", "", None, True, [1]])
def test_a_negative_or_non_numeric_amount_is_refused(priced, name, amount):
    priced.client.create_budget(name, 5)
    for call in (priced.client.create_budget, priced.client.spend, priced.client.can_spend):
        with pytest.raises(InvalidInput, match="an amount is a decimal number"):
            call(name, amount)
    answer = priced.http.post(f"/v1/budgets/{name}/spend", json={"amount": amount})
    assert answer.status_code in (400, 422)
    assert priced.client.budget_status(name).remaining == 5


def test_a_tenant_reads_its_own_budgets_and_changes_none(priced, name):
    priced.client.create_budget(name, 5, tenant=name)
    priced.client.create_budget(f"{name}-other", 5)
    with Client(priced.url, priced.client.create_token("tenant", tenant=name).token) as tenant:
        assert [each.id for each in tenant.budgets().items] == [name]
        with pytest.raises(NotFound):
            tenant.budget_status(f"{name}-other")
        with pytest.raises(Forbidden):
            tenant.create_budget(name, 500)


def test_a_run_is_charged_for_itself_its_cpu_and_its_http_calls(priced, name, stand_in):
    code = f"""
        import urllib.request

        def handler(payload):
            for _ in range(3):
                urllib.request.urlopen("{stand_in.url}")
    """
    priced.setup(name, code, network_of(stand_in))
    attached = {"tenant": None, "installation": name, "elsewhere": "another-app"}
    for id, app in attached.items():
        priced.client.create_budget(f"{name}-{id}", 100, tenant=name, app=app, period="month")
    run = priced.run(name)
    cost = Decimal("0.01") + 2 * Decimal(str(run.cpu_ms)) / 1000 + 3 * Decimal("0.25")
    assert run.cpu_ms > 0
    assert [priced.client.budget_status(f"{name}-{id}").spent for id in attached] == [cost, cost, 0]


@pytest.mark.parametrize("limit", ["0", "0.009"])
def test_a_run_that_cannot_be_paid_for_never_starts_and_can_be_replayed(priced, name, limit):
    client = priced.client
    priced.setup(name, RETURNS)
    client.create_budget(name, limit, tenant=name)
    run = priced.run(name)
    assert (run.status, run.error.kind) == ("failed", "budget")
    assert f"cannot spend 0.01: {limit} of {limit} remains" in run.error.message
    assert not client.trace(run.correlation_id).logs and client.budget_status(name).spent == 0
    assert client.create_budget(name, 100).tenant == name
    [again] = client.replay_many(tenant=name).replayed
    priced.wait(run.correlation_id, count=2)
    assert client.run(again.run_id).result == "ran"


def test_a_detached_budget_stops_nothing(priced, name):
    priced.setup(name, RETURNS)
    priced.client.create_budget(name, 0, tenant=name)
    priced.http.put(f"/v1/budgets/{name}", json={"limit": 0, "tenant": None}).raise_for_status()
    assert priced.run(name).result == "ran"
    assert priced.client.audit(tenant=name).items[0].action == "detach_budget"


def test_a_handler_spends_once_for_each_key_and_is_refused_past_the_limit(priced, name):
    code = """
        from runner.sdk import budget

        def handler(payload):
            for _ in range(2):
                budget.spend(600, key="model")
            try:
                budget.spend(-1)
            except ValueError:
                print(budget.remaining(), budget.can_spend(400), budget.can_spend(401))
            budget.spend(401)
    """
    priced.setup(name, code)
    priced.client.create_budget(name, 1000, tenant=name)
    run = priced.run(name)
    assert (run.status, run.error.kind) == ("failed", "budget")
    assert "cannot spend 401: 400 of 1000 remains" in run.error.message
    [logs] = priced.client.trace(run.correlation_id).logs
    assert logs.entries[0].message == "400 True False"


async def test_two_installations_cannot_overspend_the_budget_that_they_share():
    class Distant(MemoryTable):
        async def read(self, key):
            found = await super().read(key)
            await asyncio.sleep(0)
            return found

    budgets = Budgets(Distant, SYSTEM_CLOCK)
    for id in ("app-1", "app-2", "tenant"):
        await budgets.set(id, limit=Decimal(1))
    spends = (
        budgets.spend_from_all("acme", [own, "tenant"], Decimal(1), own)
        for own in ("app-1", "app-2")
    )
    first, second = await asyncio.gather(*spends, return_exceptions=True)
    assert first is None and isinstance(second, BudgetExceeded)
    assert [each.spent for each in await budgets.all()] == [1, 0, 1]


async def test_with_no_budget_and_no_rule_a_run_asks_the_store_about_neither(priced, name):
    priced.setup(name, RETURNS)
    connection = await nats.connect(priced.nats_url)
    try:
        traffic = await connection.subscribe(">")

        async def round_trips_of_a_run():
            await connection.flush()
            assert (await asyncio.to_thread(priced.run, name)).result == "ran"
            await connection.flush()
            seen = [await traffic.next_msg() for _ in range(traffic.pending_msgs)]
            kinds = [f"hookrunner.records.{x}".encode() for x in ("budget", "spend", "approval")]
            return sum(any(x in each.subject.encode() + each.data for x in kinds) for each in seen)

        assert await round_trips_of_a_run() == 0
        priced.client.create_budget(name, 100, tenant=name)
        await round_trips_of_a_run()
        assert await round_trips_of_a_run() > 0
    finally:
        await connection.close()


def test_a_backlog_passes_a_budget_by_no_more_than_its_concurrency(priced, name):
    priced.setup(name, RETURNS, "[limits]\nconcurrency = 16")
    priced.client.create_budget(name, "0.01", tenant=name)  # the price of one run
    priced.client.pause(name, name)
    for _ in range(60):
        priced.client.send(name, "burst", {})
    priced.client.resume(name, name)

    def ended():
        found = Counter(x.status for x in priced.client.runs(tenant=name, limit=100).items)
        return found["completed"] + found["failed"] == 60 and found

    assert 1 <= eventually(ended)["completed"] <= 16
