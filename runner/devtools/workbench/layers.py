"""Works out a sandbox's policy from its layers, and holds it to the operator's ceiling."""

from pathlib import Path
from typing import Any, get_args

from runner.errors import Forbidden, InvalidInput
from runner.model.documents import read_text, read_toml, suggestion, validated
from runner.model.network import METHODS, NetworkRule
from runner.model.sandboxes import Explanation, NetworkMode, PolicyRequest, SandboxPolicy, Template
from runner.settings import Settings

WORKSPACE_POLICY = "hookrunner-policy.toml"
_MODES_NARROWEST_FIRST = get_args(NetworkMode)
_DEFAULTS: dict[str, Any] = {
    "network_mode": "none",
    "allowed_hosts": [],
    "allowed_methods": list(METHODS),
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
    if name is None:
        return Template()
    if name not in settings.templates:
        raise InvalidInput(
            f"template: {name!r} is not one. {suggestion(name, list(settings.templates))}"
        )
    return settings.templates[name]


def workspace_of(settings: Settings, name: str | None) -> Path:
    if name is None:
        raise InvalidInput("policy.workspace: name one, since the policy has paths or an env file.")
    if name not in settings.workspaces:
        advice = suggestion(name, list(settings.workspaces))
        raise InvalidInput(f"policy.workspace: the operator has not named {name[:80]!r}. {advice}")
    return settings.workspaces[name]


def network_rules(policy: dict[str, Any]) -> tuple[NetworkRule, ...]:
    methods = policy["allowed_methods"]
    if not methods:
        return ()
    hosts_by_mode = {"none": [], "allowlist": policy["allowed_hosts"], "full": ["*"]}
    return tuple(
        validated(NetworkRule, {"host": host, "methods": methods}, "policy.allowed_hosts")
        for host in hosts_by_mode[policy["network_mode"]]
    )


def resolve(settings: Settings, request: PolicyRequest) -> Explanation:
    """A new sandbox's policy.

    Each layer overrides those before it: the defaults, the template, the workspace's file if it is
    trusted, and the request.
    """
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
    changes = {
        name: [current.policy[name], value]
        for name, value in new.policy.items()
        if current.policy[name] != value
    }
    return new.model_copy(update={"changes": changes})


def _defaults(settings: Settings) -> Explanation:
    """The default policy, lowered wherever the operator's ceiling is beneath it."""
    policy = dict(_DEFAULTS)
    policy["memory"] = min(policy["memory"], _most_memory(settings))
    for name in ("allowed_methods", "capabilities"):
        permitted = getattr(settings.sandbox_ceiling, name)
        if permitted is not None:
            policy[name] = [each for each in policy[name] if each in permitted]
    origins = {
        name: "default" if value == _DEFAULTS[name] else "operator's ceiling"
        for name, value in policy.items()
    }
    return Explanation(policy=policy, origins=origins)


def _layered(
    settings: Settings, base: Explanation, layers: list[tuple[str, SandboxPolicy]]
) -> Explanation:
    policy = dict(base.policy)
    origins = dict(base.origins)
    for origin, layer in layers:
        given = layer.model_dump(exclude_none=True)
        if given.get("allowed_hosts") and origins["network_mode"] == "default":
            given.setdefault("network_mode", "allowlist")
        policy |= given
        origins |= dict.fromkeys(given, origin)
    explained = Explanation(policy=policy, origins=origins)
    check_ceiling(settings, explained)
    return explained


def check_ceiling(settings: Settings, explained: Explanation) -> None:
    """Raises Forbidden if any part of the policy is over the operator's ceiling.

    Each execution checks again, since the ceiling and the workspace can change.
    """
    fits = _grants_fit(settings, explained.policy) | _paths_fit(settings, explained.policy)
    for name, fit in fits.items():
        if not fit:
            raise Forbidden(
                f"policy.{name}, from the {explained.origins[name]}, is over the operator's "
                "ceiling. Ask for less, or ask the operator to raise `sandbox_ceiling`."
            )


def _grants_fit(settings: Settings, policy: dict[str, Any]) -> dict[str, bool]:
    """For each part of the policy other than its paths, whether it is within the ceiling."""
    ceiling = settings.sandbox_ceiling
    rules = network_rules(policy)
    allows_any_host = any(str(rule.host).partition(":")[0] == "*" for rule in rules)
    mode = "full" if allows_any_host else policy["network_mode"]
    reach = _MODES_NARROWEST_FIRST.index(mode)
    most_reach = _MODES_NARROWEST_FIRST.index(ceiling.network_mode or "allowlist")
    fits = {
        "network_mode": reach <= most_reach,
        "memory": policy["memory"] <= _most_memory(settings),
        "workspace": ceiling.workspace is None or policy["workspace"] in (None, ceiling.workspace),
    }
    if ceiling.allowed_hosts is not None:
        hosts = [NetworkRule(host=host) for host in ceiling.allowed_hosts]
        fits["allowed_hosts"] = all(any(host.covers(rule) for host in hosts) for rule in rules)
    for name in ("allowed_methods", "capabilities"):
        permitted = getattr(ceiling, name)
        if permitted is None:
            permitted = _DEFAULTS[name]
        fits[name] = set(policy[name]) <= set(permitted)
    return fits


def _most_memory(settings: Settings) -> int:
    return min(settings.sandbox_ceiling.memory or settings.max_memory, settings.max_memory)


def _paths_fit(settings: Settings, policy: dict[str, Any]) -> dict[str, bool]:
    """For each part of the policy that names paths, whether they are within the ceiling."""
    ceiling = settings.sandbox_ceiling
    data = settings.data.resolve()
    readable = ceiling.read_only_paths
    if readable is not None:
        readable = readable + (ceiling.read_write_paths or [])
    env_files = [policy["env_file"]] if policy["env_file"] else []
    fits = {}
    for field, paths, permitted in (
        ("read_only_paths", policy["read_only_paths"], readable),
        ("read_write_paths", policy["read_write_paths"], ceiling.read_write_paths),
        ("env_file", env_files, readable),
    ):
        if not paths and policy["workspace"] is None:
            continue
        root = workspace_of(settings, policy["workspace"]).resolve()
        real_paths = [inside(root, path, field) for path in paths]
        # The data folder holds the keys, the operator's token and every sandbox's files.
        if any(data.is_relative_to(path) or path.is_relative_to(data) for path in real_paths):
            raise Forbidden(f"policy.{field} takes in the service's own data folder.")
        if permitted is None:
            fits[field] = True
        else:
            tops = [root / top for top in permitted]
            fits[field] = all(_is_beneath_any(path, tops) for path in real_paths)
    return fits


def _is_beneath_any(path: Path, tops: list[Path]) -> bool:
    return any(path.is_relative_to(top) for top in tops)
