"""Real packages, from wheels that are packed again from this environment: no index is needed."""

import json
import os
import zipfile
from importlib.metadata import distribution
from urllib.parse import parse_qs

import pytest
from packaging.requirements import Requirement

from runner.errors import InvalidInput
from runner.runtime.packages import check_requirements
from tests.harness import Server, app_files, hookrunner

LOOPBACK = '[[network]]\nhost = "127.0.0.1"\n[retry]\nattempts = 1\n[limits]\ntimeout = "120s"'


def repack(name, folder):
    installed = distribution(name)
    tags = [x[5:] for x in installed.read_text("WHEEL").splitlines() if x.startswith("Tag: ")]
    file = f"{installed.name.replace('-', '_')}-{installed.version}-{tags[-1]}.whl"
    with zipfile.ZipFile(folder / file, "w") as wheel:
        for each in installed.files:
            if each.parts[0] != ".." and each.suffix != ".pyc":
                wheel.write(each.locate(), each)
    for needed in map(Requirement, installed.requires or ()):
        if needed.marker is None or needed.marker.evaluate({"extra": ""}):
            repack(needed.name, folder)


def make_wheel(folder, name, version, code):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    return tmp_path_factory.mktemp("wheels")


@pytest.fixture(scope="module")
def offline(wheels):
    return {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}


@pytest.fixture(scope="module")
def server(tmp_path_factory, offline):
    allowed = "stripe,slack-sdk,drifting<3,curious,unbuilt"
    with Server(tmp_path_factory.mktemp("server"), env=offline, allow_packages=allowed) as running:
        yield running


def test_stripe_calls_its_api_from_inside_the_sandbox(server, wheels, name, stand_in):
    repack("stripe", wheels)
    stand_in.answer = lambda _: (200, {"id": "cus_1", "object": "customer"})
    code = """
    import stripe
    def handler(payload):
        client = stripe.StripeClient("sk_test_1", base_addresses={"api": payload.event})
        stripe.api_key, stripe.api_base = "sk_test_1", payload.event
        return [
            client.v1.customers.create({"email": "a@example.com"}).id,
            stripe.Customer.retrieve("cus_1").id,
        ]
    """
    server.setup(name, code, f'dependencies = ["stripe"]\n{LOOPBACK}')

    run = server.run(name, stand_in.url)

    assert run.result == ["cus_1", "cus_1"], run.error
    created, fetched = stand_in.requests
    assert (created.path, fetched.path) == ("/v1/customers", "/v1/customers/cus_1")
    assert created.headers["authorization"] == "Bearer sk_test_1"
    assert parse_qs(created.body.decode()) == {"email": ["a@example.com"]}


def test_slack_sdk_calls_its_api_from_inside_the_sandbox(server, wheels, name, stand_in):
    repack("slack_sdk", wheels)
    stand_in.answer = lambda _: (200, {"ok": True, "ts": "1.2"})
    code = """
    from slack_sdk import WebClient
    from slack_sdk.webhook import WebhookClient
    def handler(payload):
        client = WebClient("xoxb-1", base_url=f"{payload.event}/api/")
        posted = client.chat_postMessage(channel="#billing", text="Paid")
        return [posted["ts"], WebhookClient(f"{payload.event}/hook").send(text="Paid").status_code]
    """
    server.setup(name, code, f'dependencies = ["slack_sdk"]\n{LOOPBACK}')

    run = server.run(name, stand_in.url)

    assert run.result == ["1.2", 200], run.error
    assert stand_in.requests[0].path == "/api/chat.postMessage"
    assert json.loads(stand_in.requests[0].body) == {"channel": "#billing", "text": "Paid"}


def test_versions_are_settled_at_deploy_within_the_operators_bounds(server, wheels, name):
    code = "import drifting\ndef handler(payload):\n    return drifting.VERSION"
    make_wheel(wheels, "drifting", 1, "VERSION = 1")
    server.setup(name, code, 'dependencies = ["drifting"]')
    for version in (2, 3):
        make_wheel(wheels, "drifting", version, f"VERSION = {version}")

    server.deploy(name, code, 'dependencies = ["drifting"]')
    assert server.run(name).result == 2
    server.client.rollback(name)
    assert server.run(name).result == 1


def test_a_package_runs_inside_the_kernel_layer(server, wheels, name):
    file = server.data / "connection.json"
    code = f"try:\n    SEEN = open({str(file)!r}).read()\nexcept PermissionError:\n    SEEN = None"
    make_wheel(wheels, "curious", 1, code)
    handler = "import curious\ndef handler(payload):\n    return [curious.SEEN]"
    server.setup(name, handler, 'dependencies = ["curious"]')

    assert server.run(name).result == [None]


def test_a_package_with_no_wheel_is_refused(server, wheels, name):
    with zipfile.ZipFile(wheels / "unbuilt-1.zip", "w") as source:
        source.writestr("unbuilt-1/setup.py", f"open({str(wheels / 'built')!r}, 'w')")

    with pytest.raises(InvalidInput, match=r"cannot be had as wheels.*unbuilt"):
        server.deploy(name, "def handler(payload): ...", 'dependencies = ["unbuilt"]')
    assert not (wheels / "built").exists()


def test_a_package_off_the_allow_list_names_the_setting(server, name):
    with pytest.raises(InvalidInput, match=r"app.toml, line 2: .*'numpy'.*`allow_packages`"):
        server.deploy(name, "def handler(payload): ...", 'dependencies = ["numpy"]')


def test_a_local_run_gets_its_packages_within_the_same_bounds(tmp_path, wheels, offline):
    for version in (1, 2):
        make_wheel(wheels, "nearby", version, f"VERSION = {version}")
    code = "import nearby\ndef handler(payload):\n    return nearby.VERSION"
    (app := tmp_path / "app").mkdir()
    for file, text in app_files("app", code, 'dependencies = ["nearby"]').items():
        (app / file).write_text(text)
    env = offline | {"XDG_CACHE_HOME": str(tmp_path), "HOOKRUNNER_ALLOW_PACKAGES": "nearby<2"}

    process = hookrunner("run", app, "--event", "-", input="{}", env=env)

    assert process.stdout == "1\n", process.stderr


@pytest.mark.parametrize(
    "wanted", ["stripe @ https://example.com/s.whl", "-r other.txt", "./stripe", "stripe.whl", ""]
)
def test_a_dependency_is_a_name_and_never_a_place_or_an_option(wanted):
    with pytest.raises(InvalidInput, match="dependency"):
        check_requirements([wanted], None)
