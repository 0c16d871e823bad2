import pytest

from runner.client import ApprovalRequired, Conflict, Forbidden, InvalidInput, PolicyDenied
from tests.devtools.workbench.scripts import FINE, error_of, printed, run, waiting

IN_PROJECT = {"workspace": "project"}
RULES = """
[[rule]]
name = "no mining"
action = "execute_code"
effect = "deny"
search = { command = "mine_coins" }

[[rule]]
name = "ask first"
action = "execute_code"
effect = "require_approval"
search = { command = "migrate" }

[[rule]]
name = "keep reports"
action = "delete_files"
effect = "deny"
match = { path = "*.pdf" }
"""


@pytest.fixture
def rules(bench):
    bench.client.put_rules(RULES)
    yield
    bench.client.put_rules("")


def fetch(method, url):
    return f"import httpx\nprint(httpx.request({method!r}, {url!r}).status_code)"


def test_explain_shows_each_part_and_the_layer_that_it_came_from(client):
    request = {
        "template": "small",
        "trust_workspace_policy": True,
        "policy": IN_PROJECT | {"allowed_hosts": ["a.example.com"]},
    }
    explained = client.explain_sandbox(**request)
    assert {name: (explained.policy[name], at) for name, at in explained.origins.items()} == {
        "network_mode": ("allowlist", "request"),
        "allowed_hosts": (["a.example.com"], "request"),
        "allowed_methods": (["GET"], "template small"),
        "workspace": ("project", "request"),
        "read_only_paths": (["docs"], "workspace policy file"),
        "read_write_paths": ([], "default"),
        "env_file": (None, "default"),
        "capabilities": (["install_packages", "delete_files"], "default"),
        "memory": (128 << 20, "workspace policy file"),
    }
    assert client.sandbox_stats().total == 0
    assert client.create_sandbox(**request).policy == explained.policy


def test_the_workspaces_policy_file_is_read_only_when_trusted(client):
    assert client.explain_sandbox(policy=IN_PROJECT).policy["read_only_paths"] == []


def test_a_default_is_lowered_to_the_ceiling(client):
    explained = client.explain_sandbox()
    assert explained.policy["allowed_methods"] == ["GET", "POST"]
    assert explained.origins["allowed_methods"] == "operator's ceiling"


@pytest.mark.parametrize(
    ("policy", "field"),
    [
        ({"network_mode": "full"}, "network_mode"),
        ({"allowed_hosts": ["*"]}, "network_mode"),
        ({"allowed_hosts": ["example.org"]}, "allowed_hosts"),
        ({"allowed_hosts": ["*.com"]}, "allowed_hosts"),
        ({"allowed_methods": ["DELETE"]}, "allowed_methods"),
        ({"memory": "1GiB"}, "memory"),
        (IN_PROJECT | {"read_write_paths": ["out/../docs"]}, "read_write_paths"),
        ({"workspace": "everything", "read_only_paths": ["."]}, "data folder"),
        ({"workspace": "everything", "env_file": "service/data/connection.json"}, "data folder"),
    ],
)
def test_nothing_exceeds_the_ceiling(client, sandbox, policy, field):
    before = sandbox.get()
    for action in (client.explain_sandbox, client.create_sandbox):
        with pytest.raises(Forbidden, match=field):
            action(policy=policy)
    for action in (sandbox.explain_permissions, sandbox.apply_permissions):
        with pytest.raises(Forbidden, match=field):
            action(**policy)
    assert sandbox.get() == before


def test_a_path_that_has_become_a_link_is_held_to_the_ceiling_again(client, workspace, name):
    (path := workspace / "out" / name).mkdir()
    with client.sandbox(policy=IN_PROJECT | {"read_write_paths": [f"out/{name}"]}) as sandbox:
        path.rmdir()
        path.symlink_to(workspace / "private")
        with pytest.raises(Forbidden, match="read_write_paths"):
            run(sandbox, "pass")


@pytest.mark.parametrize("path", ["..", "../outside.txt", "/", "docs/way-out", "absent", "a\0"])
def test_a_policy_cannot_name_a_path_outside_the_workspace(client, path):
    for part in ({"read_only_paths": [path]}, {"read_write_paths": [path]}, {"env_file": path}):
        with pytest.raises(InvalidInput, match=next(iter(part))):
            client.create_sandbox(policy=IN_PROJECT | part)


def test_code_reads_and_writes_only_the_granted_paths(client, workspace):
    policy = IN_PROJECT | {"read_only_paths": ["docs"], "read_write_paths": ["out"]}
    with client.sandbox(policy=policy) as sandbox:
        code = "open('workspace/out/copy.txt', 'w').write(open('workspace/docs/guide.txt').read())"
        printed(sandbox, code)
        for arguments in ("docs/guide.txt', 'w", "private/notes.txt", "docs/way-out"):
            assert "PermissionError" in error_of(sandbox, f"open('workspace/{arguments}')")
        with pytest.raises(InvalidInput):
            sandbox.download("workspace/private/notes.txt")
    assert (workspace / "out/copy.txt").read_text() == "guide"


def test_an_env_file_is_given_as_written_with_its_credentials_masked(client):
    with client.sandbox(policy=IN_PROJECT | {"env_file": "docs/.env"}) as sandbox:
        shown = printed(sandbox, "print(*env.values(), len(env['API_KEY']))")
        assert shown == sandbox.logs()[0].message == "eu *** ${HOME} 17"


def test_only_the_allowed_hosts_and_methods_are_reached(sandbox, stand_in):
    assert "127.0.0.1" in error_of(sandbox, fetch("GET", stand_in.url))
    sandbox.apply_permissions(allowed_hosts=["127.0.0.1"], allowed_methods=["GET"])
    assert printed(sandbox, fetch("GET", stand_in.url)).endswith("\n200")
    assert "POST" in error_of(sandbox, fetch("POST", stand_in.url))
    sandbox.apply_permissions(network_mode="none")
    assert "127.0.0.1" in error_of(sandbox, fetch("GET", stand_in.url))
    assert [each.method for each in stand_in.requests] == ["GET"]


def test_tools_take_their_capability(sandbox):
    code = "from runner.sdk import tools\nprint(tools.double(number=21))"
    assert "double" in error_of(sandbox, code)
    sandbox.apply_permissions(capabilities=["tools"])
    assert printed(sandbox, code).endswith("\n42")


def test_a_change_is_previewed_and_then_applied_to_a_rebuilt_sandbox(sandbox):
    change = IN_PROJECT | {"read_only_paths": ["docs"]}
    sandbox.upload("kept.txt", "kept")
    lines = waiting(sandbox)
    preview = sandbox.explain_permissions(**change)
    assert preview.changes == {"workspace": [None, "project"], "read_only_paths": [[], ["docs"]]}
    assert sandbox.get().policy["workspace"] is None
    assert sandbox.apply_permissions(**change) == preview
    assert next(lines)["kind"] == "terminated" and list(lines)
    code = "print(open('kept.txt').read(), open('workspace/docs/guide.txt').read())"
    assert printed(sandbox, code) == "kept guide"
    sandbox.apply_permissions(read_only_paths=[])
    assert "PermissionError" in error_of(sandbox, code)
    sandbox.complete()
    with pytest.raises(Conflict):
        sandbox.apply_permissions(**change)


@pytest.mark.parametrize("body", [{}, {"constraints": {}}, {"constraints": {"memory": None}}])
def test_empty_constraints_are_400(bench, sandbox, body):
    for action in ("explain", "apply"):
        reply = bench.http.post(f"/v1/sandboxes/{sandbox.id}/permissions/{action}", json=body)
        assert reply.status_code == 400 and "constraints" in reply.json()["detail"]


def test_the_rules_judge_each_execution(bench, sandbox, rules):
    with pytest.raises(PolicyDenied, match="no mining"):
        run(sandbox, "mine_coins = 1")
    with pytest.raises(ApprovalRequired) as asked:
        run(sandbox, "migrate = 1")
    bench.client.approve(asked.value.details["approval_id"])
    assert run(sandbox, "migrate = 1") == [FINE]


def test_a_rule_on_deleting_holds_for_a_file_its_folder_and_the_code(sandbox, rules):
    sandbox.upload("reports/a.pdf", "")
    sandbox.upload("scratch.txt", "")
    for path in ("reports/a.pdf", "./reports//a.pdf/", "reports"):
        with pytest.raises(PolicyDenied, match="keep reports"):
            sandbox.delete_file(path)
    code = "import pathlib\npathlib.Path('reports/a.pdf').unlink()"
    assert "PermissionError" in error_of(sandbox, code)
    sandbox.delete_file("scratch.txt")
    assert [each.path for each in sandbox.files()] == ["reports/a.pdf"]


def test_an_installations_policy_is_explained_the_same_way(bench, name):
    bench.setup(name, "def handler(payload): pass", '[[network]]\nhost = "a.example.com"')
    explained = bench.client.explain_installation(name, name)
    assert explained.policy["allowed_hosts"] == ["a.example.com"]
    assert explained.origins["allowed_hosts"] == "app.toml of version 1"
    assert explained.origins["memory"] == "default"
