"""Works out a sandbox's policy from its layers, and holds it to the operator's ceiling."""

from pathlib import Path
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
    by_mode = {"none": [], "allowlist": policy["allowed_hosts"], "full": ["*"]}
    hosts = by_mode[policy["network_mode"]] if policy["allowed_methods"] else []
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
    lowered: dict[str, Any] = {"memory": min(policy["memory"], _most_memory(settings))}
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
    explained = Explanation(policy=policy, origins=origins)
    check_ceiling(settings, explained)
    return explained


def check_ceiling(settings: Settings, explained: Explanation) -> None:
    """Checked again for each execution, since the ceiling and the workspace can change."""
    fits = _grants_fit(settings, explained.policy) | _paths_fit(settings, explained.policy)
    if name := next((name for name in fits if not fits[name]), None):
        raise Forbidden(
            f"policy.{name}, from the {explained.origins[name]}, is over the operator's ceiling. "
            "Ask for less, or ask the operator to raise `sandbox_ceiling`."
        )


def _grants_fit(settings: Settings, policy: dict[str, Any]) -> dict[str, bool]:
    ceiling, modes, rules = settings.sandbox_ceiling, get_args(NetworkMode), network_rules(policy)
    anywhere = any(str(rule.host).partition(":")[0] == "*" for rule in rules)
    mode = "full" if anywhere else policy["network_mode"]
    fits = {
        "network_mode": modes.index(mode) <= modes.index(ceiling.network_mode or "allowlist"),
        "memory": policy["memory"] <= _most_memory(settings),
        "workspace": ceiling.workspace is None or policy["workspace"] in (None, ceiling.workspace),
    }
    if ceiling.allowed_hosts is not None:
        hosts = [NetworkRule(host=host) for host in ceiling.allowed_hosts]
        fits["allowed_hosts"] = all(any(host.covers(rule) for host in hosts) for rule in rules)
    for name in ("allowed_methods", "capabilities"):
        most = getattr(ceiling, name)
        fits[name] = set(policy[name]) <= set(_DEFAULTS[name] if most is None else most)
    return fits


def _most_memory(settings: Settings) -> int:
    return min(settings.sandbox_ceiling.memory or settings.max_memory, settings.max_memory)


def _paths_fit(settings: Settings, policy: dict[str, Any]) -> dict[str, bool]:
    ceiling, data, fits = settings.sandbox_ceiling, settings.data.resolve(), {}
    readable = ceiling.read_only_paths
    if readable is not None:
        readable = readable + (ceiling.read_write_paths or [])
    for field, paths, tops in (
        ("read_only_paths", policy["read_only_paths"], readable),
        ("read_write_paths", policy["read_write_paths"], ceiling.read_write_paths),
        ("env_file", [policy["env_file"]] if policy["env_file"] else [], readable),
    ):
        if paths or policy["workspace"] is not None:
            root = workspace_of(settings, policy["workspace"]).resolve()
            real = [inside(root, path, field) for path in paths]
            # It holds the keys, the operator's token and every sandbox's files.
            if any(data.is_relative_to(path) or path.is_relative_to(data) for path in real):
                raise Forbidden(f"policy.{field} takes in the service's own data folder.")
            fits[field] = tops is None or all(
                any(path.is_relative_to(root / top) for top in tops) for path in real
            )
    return fits
