"""An app whose runs stay in flight for as long as a test wishes."""

import json
import threading

from tests.harness import StandIn, eventually

NETWORK = '[[network]]\nhost = "127.0.0.1"\n'


class Gate(StandIn):
    """The handler posts its event here. One with `hold` gets no answer until the gate opens."""

    def __init__(self):
        super().__init__(self._answer)
        self._opened = threading.Event()

    def _answer(self, request):
        if json.loads(request.body).get("hold"):
            self._opened.wait(300)
        return 200, {}

    def install(self, server, name, manifest="", limits=""):
        code = f"""
            import httpx

            def handler(payload):
                httpx.post("{self.url}", json=payload.event, timeout=300)
                return payload.event
        """
        server.setup(name, code, f'{manifest}\n{NETWORK}[limits]\ntimeout = "300s"\n{limits}')

    @property
    def seen(self):
        return [json.loads(request.body) for request in self.requests]

    def wait_for(self, count):
        eventually(lambda: len(self.requests) >= count, 90, f"{count} call(s)")

    def open(self):
        self._opened.set()

    def __exit__(self, *_):
        self.open()
        super().__exit__()
