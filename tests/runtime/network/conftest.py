from contextlib import ExitStack

import pytest
import trustme

from tests.apps import running_apps
from tests.runtime.network.servers import listening


@pytest.fixture(scope="module")
def trusted(tmp_path_factory):
    """A certificate for loopback, from an authority that the operator has made trusted."""
    authority = trustme.CA()
    file = tmp_path_factory.mktemp("authority") / "trusted.pem"
    authority.cert_pem.write_to_path(file)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(file))
        yield authority.issue_cert("127.0.0.1", "localhost")


@pytest.fixture(scope="module")
def untrusted():
    return trustme.CA().issue_cert("127.0.0.1", "localhost")


@pytest.fixture(scope="module")
def apps(trusted, way):
    with running_apps(allow=["aiohttp"], way=way) as opened:
        yield opened


@pytest.fixture(scope="module")
def unguarded(trusted, way):
    """The kernel layer alone."""
    with running_apps(guarded=False, way=way) as opened:
        yield opened


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda act: stack.enter_context(listening(act))
