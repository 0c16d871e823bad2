"""Works out a sandbox's policy from its layers, and holds it to the operator's ceiling."""

from pathlib import Path, PurePosixPath
from typing import Any, get_args

from runner.errors import Forbidden, InvalidInput
from runner.model.documents import read_text, read_toml, suggestion, validated
from runner.model.network import Method, NetworkRule
from runner.model.sandboxes import Explanation, NetworkMode, PolicyRequest, SandboxPolicy, Template
from runner.settings import Settings

WORKSPACE_POLICY = "hookrunner-policy.toml"
_DEFAULTS: dict[str, Any] = {
    "network_mode": "none",
    "allowed_hosts": [],
    "allowed_methods": list(get_args(get_args(Method)[0])),
    "workspace": None,
    "read_only_paths": [],
    "read_write_paths": [],
    "env_file": None,
    "capabilities": ["install_packages", "delete_files"],
    "memory": 256 << 20,
}


def inside(root: Path, path: str, field: str) -> Path:
    """The real path, which no `..` and no link may take out of the workspace."""
    try:
        real = (root / path).resolve(strict=True)
    except (OSError, ValueError, RuntimeError):
        real = None
    if real is None or not real.is_relative_to(root.resolve()):
        raise InvalidInput(f"policy.{field}: {path!r} is not a path inside the workspace.")
    return real


def template_of(settings: Settings, name: str | None) -> Template:
    if name is not None and name not in settings.templates:
        raise InvalidInput(
            f"template: {name!r} is not one. {suggestion(name, list(settings.templates))}"
        )
    return Template() if name is None else settings.templates[name]


def workspace_of(settings: Settings, name: str | None) -> Path:
    if name is None:
        raise InvalidInput("policy.workspace: name one, since the policy has paths or an env file.")
    if name not in settings.workspaces:
        advice = suggestion(name, list(settings.workspaces))
        raise InvalidInput(f"policy.workspace: the operator has not named {name[:80]!r}. {advice}")
    return settings.workspaces[name]


def network_rules(policy: dict[str, Any]) -> tuple[NetworkRule, ...]:
    hosts = {"none": [], "allowlist": policy["allowed_hosts"], "full": ["*"]}[
        policy["network_mode"]
    ]
    rules = ({"host": host, "methods": policy["allowed_methods"]} for host in hosts)
    return tuple(validated(NetworkRule, rule, "policy.allowed_hosts") for rule in rules)


def resolve(settings: Settings, request: PolicyRequest) -> Explanation:
    """The defaults, then the template, the workspace's file if it is trusted, and the request."""
    template = template_of(settings, request.template).policy
    layers = [(f"template {request.template}", template)]
    workspace = request.policy.workspace or template.workspace
    if request.trust_workspace_policy and workspace is not None:
        root = workspace_of(settings, workspace)
        if (root / WORKSPACE_POLICY).is_file():
            file = inside(root, WORKSPACE_POLICY, "workspace")
            own = read_toml(SandboxPolicy, read_text(file.read_bytes(), file.name), file.name)
            layers.append(("workspace policy file", own.model_copy(update={"workspace": None})))
    layers.append(("request", request.policy))
    return _layered(settings, _defaults(settings), layers)


def change(settings: Settings, current: Explanation, constraints: SandboxPolicy) -> Explanation:
    if not constraints.model_dump(exclude_none=True):
        raise InvalidInput("constraints: give at least one part of the policy to change.")
    new = _layered(settings, current, [("applied change", constraints)])
    changes = {k: [current.policy[k], v] for k, v in new.policy.items() if current.policy[k] != v}
    return new.model_copy(update={"changes": changes})


def _defaults(settings: Settings) -> Explanation:
    policy, origins = dict(_DEFAULTS), dict.fromkeys(_DEFAULTS, "default")
    ceiling = settings.sandbox_ceiling
    lowered: dict[str, Any] = {
        "memory": min(policy["memory"], ceiling.memory or settings.max_memory)
    }
    for name in ("allowed_methods", "capabilities"):
        if (most := getattr(ceiling, name)) is not None:
            lowered[name] = [each for each in policy[name] if each in most]
    origins |= {name: "operator's ceiling" for name in lowered if lowered[name] != policy[name]}
    return Explanation(policy=policy | lowered, origins=origins)


def _layered(
    settings: Settings, base: Explanation, layers: list[tuple[str, SandboxPolicy]]
) -> Explanation:
    policy, origins = dict(base.policy), dict(base.origins)
    for origin, layer in layers:
        given = layer.model_dump(exclude_none=True)
        if given.get("allowed_hosts") and origins["network_mode"] == "default":
            given.setdefault("network_mode", "allowlist")
        policy |= given
        origins |= dict.fromkeys(given, origin)
    for name in _over_ceiling(settings, policy):
        raise Forbidden(
            f"policy.{name}, from the {origins[name]}, is over the operator's ceiling. "
            "Ask for less, or ask the operator to raise `sandbox_ceiling`."
        )
    return Explanation(policy=policy, origins=origins)


def _over_ceiling(settings: Settings, policy: dict[str, Any]) -> list[str]:
    ceiling, modes, rules = settings.sandbox_ceiling, get_args(NetworkMode), network_rules(policy)
    mode = (
        "full"
        if any(str(rule.host).partition(":")[0] == "*" for rule in rules)
        else policy["network_mode"]
    )
    hosts = (
        None
        if ceiling.allowed_hosts is None
        else [NetworkRule(host=x) for x in ceiling.allowed_hosts]
    )
    capabilities = (
        _DEFAULTS["capabilities"] if ceiling.capabilities is None else ceiling.capabilities
    )
    methods = (
        _DEFAULTS["allowed_methods"] if ceiling.allowed_methods is None else ceiling.allowed_methods
    )
    within = {
        "network_mode": modes.index(mode) <= modes.index(ceiling.network_mode or "allowlist"),
        "allowed_hosts": hosts is None or all(any(x.covers(rule) for x in hosts) for rule in rules),
        "allowed_methods": set(policy["allowed_methods"]) <= set(methods),
        "capabilities": set(policy["capabilities"]) <= set(capabilities),
        "memory": policy["memory"]
        <= min(ceiling.memory or settings.max_memory, settings.max_memory),
        "workspace": ceiling.workspace is None or policy["workspace"] in (None, ceiling.workspace),
    }
    readable = (
        None
        if ceiling.read_only_paths is None
        else ceiling.read_only_paths + (ceiling.read_write_paths or [])
    )
    for field, paths, most in (
        ("read_only_paths", policy["read_only_paths"], readable),
        ("read_write_paths", policy["read_write_paths"], ceiling.read_write_paths),
        ("env_file", [policy["env_file"]] if policy["env_file"] else [], readable),
    ):
        if paths or policy["workspace"] is not None:
            root = workspace_of(settings, policy["workspace"]).resolve()
            real = [PurePosixPath(inside(root, path, field)) for path in paths]
            within[field] = most is None or all(
                any(x.is_relative_to(root / top) for top in most) for x in real
            )
    return [name for name, fits in within.items() if not fits]
