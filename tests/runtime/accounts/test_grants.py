"""Two processes share one grant, on a store in memory and in virtual time."""

import asyncio

import pytest

from runner.devtools.local.fakes import FakeHttp
from runner.model.connections import Connection
from runner.runtime.accounts.grants import Grants, NotConnected
from runner.runtime.accounts.provider import Issued, Provider
from runner.runtime.accounts.replies import ProviderError, Reply
from tests.worker.world import APP, World

pytestmark = pytest.mark.quick


class Rotating(Provider):
    """Its access tokens are a1, a2 and so on, and each lasts an hour."""

    def __init__(self):
        url = "https://login.example.com/"
        spec = Connection(authorize_url=url, token_url=url, client_id="abc")
        super().__init__("crm", spec, {}, FakeHttp())
        self.used = []
        self.is_down = False
        self.rotates = True
        self.on_reply = lambda: None

    def issue(self):
        number = len(self.used) + 1
        fields = {"access_token": f"a{number}", "expires_in": 3600}
        if self.rotates:
            fields["refresh_token"] = f"r{number}"
        return Issued(Reply(200, fields), "body")

    async def refresh(self, refresh_token, client_auth):
        if self.is_down:
            raise ProviderError("It is down.")
        self.used.append(refresh_token)
        await asyncio.sleep(0.5)
        self.on_reply()
        return self.issue()


class Pair:
    def __init__(self, world):
        world.install()
        self.world = world
        self.provider = Rotating()
        self.stores = [world.do(world.jetstream.connect()) for _ in range(2)]
        self.grants = [Grants(store) for store in self.stores]
        self.installation = self.stores[0].catalog.installations.get("acme", APP)
        world.do(
            self.grants[0].connect(self.installation, self.provider, self.provider.issue(), [])
        )
        world.pass_time(1)

    def tokens(self, *processes, rejected=None):
        async def ask():
            token_of = [self.grants[each].access_token for each in processes]
            return await asyncio.gather(
                *(token(self.installation, self.provider, rejected) for token in token_of)
            )

        asking = self.world.begin(ask())
        while not asking.done():
            self.world.pass_time(0.1)
        return set(asking.result())


@pytest.fixture
def pair():
    with World() as world:
        yield Pair(world)


def test_it_refreshes_early_and_once_for_all_processes(pair):
    pair.world.jump(3200)
    assert pair.tokens(0, 1) == {"a1"}
    pair.world.jump(200)
    assert pair.tokens(0, 1, 0, 1) == {"a2"}
    assert pair.tokens(1, 0, 1, rejected="a2") == {"a3"}
    assert pair.provider.used == ["r1", "r2"]


def test_a_token_that_is_still_good_serves_through_an_outage(pair):
    pair.provider.is_down = True
    pair.world.jump(3400)
    assert pair.tokens(0) == {"a1"}
    pair.world.jump(300)
    with pytest.raises(ProviderError):
        pair.tokens(0)


def test_the_refresh_token_is_kept_if_no_new_one_comes(pair):
    pair.provider.rotates = False
    pair.tokens(0, rejected="a1")
    pair.tokens(0, rejected="a2")
    assert pair.provider.used == ["r1", "r1"]


def test_with_no_refresh_token_an_expiry_needs_a_new_connection(pair):
    pair.provider.rotates = False
    pair.world.do(
        pair.grants[0].connect(pair.installation, pair.provider, pair.provider.issue(), [])
    )
    pair.world.jump(3400)
    assert pair.tokens(0) == {"a1"}
    pair.world.jump(300)
    with pytest.raises(NotConnected):
        pair.tokens(0)
    assert pair.grants[0].usable(pair.installation, pair.provider) is None


def test_a_rotated_token_is_stored_once_the_store_is_back(pair):
    wire = pair.stores[0].wire

    def cut_off_for_a_while():
        wire.cut_at_write(1, False)
        asyncio.get_running_loop().call_later(20, wire.mend)

    pair.provider.on_reply = cut_off_for_a_while
    assert pair.tokens(0, rejected="a1") == {"a2"}
    pair.provider.on_reply = lambda: None
    assert pair.tokens(1, rejected="a2") == {"a3"}
    assert pair.provider.used == ["r1", "r2"]


def test_a_connection_made_during_a_refresh_is_kept(pair):
    fresh = Issued(Reply(200, {"access_token": "fresh"}), "body")
    connecting = pair.grants[1].connect(pair.installation, pair.provider, fresh, [])
    pair.provider.on_reply = lambda: asyncio.ensure_future(connecting)

    pair.tokens(0, rejected="a1")
    pair.world.pass_time(1)

    assert pair.tokens(0, 1) == {"fresh"}
