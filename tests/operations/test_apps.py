import pytest

from runner.client import Client, Conflict, Forbidden, InvalidInput, NotFound
from tests.harness import app_files

NEEDS_CHANNEL = "[iparams.channel]\nrequired = true"


def returning(value):
    return f"def handler(payload):\n    return {value!r}\n"


def test_the_next_event_sees_each_deploy(server, name):
    server.setup(name, returning(1))
    for number in (2, 3, 4):
        assert server.deploy(name, returning(number)).version == number
        run = server.run(name)
        assert (run.version, run.result) == (number, number)


def test_a_lone_file_is_an_app_named_after_its_stem(server, name, tmp_path):
    (file := tmp_path / f"{name}.py").write_text("def handler(p):\n    return p.iparams['a']\n")
    assert server.client.deploy(file).app == name
    installed = server.client.install(name, name, {"a": [1, {"b": None}]})
    assert installed.iparams == {"a": "***"}
    assert server.run(name, type="anything").result == [1, {"b": None}]


def test_a_folder_is_deployed_with_its_modules_and_without_its_tests(server, name, tmp_path):
    files = app_files(name, "from money import RATE\ndef handler(payload):\n    return RATE\n")
    files["money.py"] = "RATE = 3\n"
    for file, text in (files | {"test_it.py": "import pytest", "notes.md": "#"}).items():
        (tmp_path / file).write_text(text)
    server.client.deploy(tmp_path)
    server.client.install(name, name)
    assert server.run(name).result == 3
    assert server.client.version(name, 1).files == files


@pytest.mark.parametrize(
    ("code", "manifest", "message"),
    [
        ("def handler(payload):\n    return (1,\n", "", r"handler\.py, line 2"),
        ("\nx = 1\nimport subprocess\ndef handler(p): ...", "", r"handler\.py, line 2.*subprocess"),
        ("def other(payload): ...", "", r"handler\.py.*handler"),
        (returning(2), "description = ", r"app\.toml, line 2: this is not valid TOML"),
        (returning(2), '[[on]]\nevent = ["a"]', r"app\.toml, line 3.*Did you mean 'events'"),
        (returning(2), '[[on]]\ncall = "other:run"', r"app\.toml, line 3.*no other\.py"),
        (returning(2), '[limits]\ntimeout = "9h"', r"app\.toml, line 3.*ceiling of 15m"),
        (returning(2), 'tools = ["launch"]', r"app\.toml, line 2.*not offered"),
        (returning(2), 'dependencies = ["left-pad"]', r"app\.toml, line 2.*left-pad"),
    ],
)
def test_a_broken_app_is_refused_with_its_place_and_the_live_version_stays(
    server, name, code, manifest, message
):
    server.setup(name, returning(1))
    with pytest.raises(InvalidInput, match=message):
        server.deploy(name, code, manifest)
    assert server.client.app(name).latest == 1
    assert server.run(name).result == 1


def test_rollback_goes_back_one_version_or_to_the_one_named(server, name):
    server.setup(name, returning(1))
    with pytest.raises(Conflict, match="no earlier version"):
        server.client.rollback(name)
    server.deploy(name, returning(2))
    assert server.client.rollback(name).version == server.run(name).result == 1
    assert server.deploy(name, returning(3)).version == 3
    assert server.client.rollback(name, version=2).version == server.run(name).result == 2
    with pytest.raises(NotFound, match="no version 9"):
        server.client.rollback(name, version=9)
    versions = server.client.versions(name).items
    assert [(x.version, x.live) for x in versions] == [(3, False), (2, True), (1, False)]


def test_a_deploy_that_needs_a_missing_iparam_is_refused_and_names_the_tenants(server, name):
    server.setup(name, returning(1), "[iparams.channel]")
    server.client.install(f"{name}-b", name)
    server.client.install(f"{name}-ready", name, {"channel": "#a"})
    with pytest.raises(Conflict, match=f"{name}-b: channel is required") as refused:
        server.deploy(name, returning(2), NEEDS_CHANNEL)
    assert sorted(refused.value.details["tenants"]) == [name, f"{name}-b"]
    assert server.client.app(name).latest == 1


def test_a_forced_deploy_holds_an_installation_until_its_iparams_fit(server, name):
    server.setup(name, returning(1), "[iparams.channel]")
    server.client.install(f"{name}-ready", name, {"channel": "#a"})
    assert server.deploy(name, returning(2), NEEDS_CHANNEL, force=True).held == [name]
    assert (server.run(name).result, server.run(f"{name}-ready").result) == (1, 2)
    assert server.client.install(name, name, {}).version == 1
    assert not server.client.install(name, name, set={"channel": "#b"}).pinned
    assert server.run(name).result == 2


def test_a_held_installation_follows_a_later_version_that_fits(server, name):
    server.setup(name, returning(1))
    server.deploy(name, returning(2), NEEDS_CHANNEL, force=True)
    server.deploy(name, returning(3), '[iparams.channel]\ndefault = "#all"')
    assert server.run(name).result == 3


def test_an_installed_app_is_deleted_only_by_force(server, name):
    server.setup(name, returning(1))
    with pytest.raises(Conflict, match=f"installed for {name}"):
        server.client.delete_app(name)
    server.client.delete_app(name, force=True)
    assert server.client.installations(app=name).items == []
    assert name not in [app.name for app in server.client.apps(limit=1000).items]
    with pytest.raises(NotFound):
        server.client.install(name, name)
    server.setup(name, returning("again"))
    run = server.run(name)
    assert (run.version, run.result) == (2, "again")


def test_an_apps_name_stays_its_developers_even_once_deleted(server, name):
    tokens = [server.client.create_token("developer", name=x + name).token for x in "aab"]
    with (
        Client(server.url, tokens[0]) as author,
        Client(server.url, tokens[1]) as same_author,
        Client(server.url, tokens[2]) as other,
    ):
        author.deploy(app_files(name, returning(1)))
        same_author.delete_app(name)
        with pytest.raises(Forbidden, match="someone else"):
            other.deploy(app_files(name, returning(2)))


def test_an_app_that_waits_for_approval_is_hidden_from_tenants(server, name):
    developer = server.client.create_token("developer").token
    tenant = server.client.create_token("tenant", tenant=name).token
    with Client(server.url, developer) as client:
        files = app_files(name, returning(1), '[[network]]\nhost = "api.example.com"')
        assert client.deploy(files).status == "awaiting_approval"
    with Client(server.url, tenant) as client:
        assert name not in [app.name for app in client.apps(limit=1000).items]
        with pytest.raises(NotFound):
            client.app(name)
        with pytest.raises(NotFound):
            client.install(name, name, version=1)
