import pytest


@pytest.fixture
def run(server, name):
    """Deploy and install an app, and give the run of one event."""

    def once(code, manifest="", event=None, iparams=None):
        server.setup(name, code, manifest, iparams)
        return server.run(name, event)

    return once
