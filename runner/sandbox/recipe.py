"""What a snapshot is made of, and the confinement that follows from it."""

from dataclasses import dataclass

from runner.guest.messages import SnapshotConfig
from runner.sandbox import libraries, seccomp
from runner.sandbox.layers import missing_layers, sandbox_user
from runner.sandbox.libraries import Grant

_KNOWN_PACKAGES = {"RestrictedPython", "httpx", "pydantic", "requests", "urllib3"}


@dataclass(frozen=True, slots=True)
class Recipe:
    """All that shapes a snapshot. Programs with equal recipes share one."""

    modules: frozenset[str]
    """Loaded in advance."""
    installed: frozenset[str]
    """Packages of the host's own environment that it may read."""
    allowed: frozenset[str]
    hash_seed: int
    packages: str | None = None
    """A folder of an app's dependencies."""
    grants: tuple[Grant, ...] = ()
    """All that any of its runs may be granted. Each run narrows this to its own."""


def config_of(recipe: Recipe) -> SnapshotConfig:
    granted, grants = libraries.package_grants(recipe.installed | {"tzdata"})
    folders = list(granted)
    if recipe.packages:
        folders.insert(0, recipe.packages)
        grants.append((recipe.packages, "read"))
    missing = missing_layers()
    has_seccomp = "seccomp" not in missing
    writes = any(mode != "read" for _, mode in recipe.grants)
    # Files that a run shares with the host keep the host's user, so that both can use them.
    user = None if recipe.grants else sandbox_user(path for path, _ in grants)
    # A package that we do not know may rely on its after-fork hooks, which a bare fork skips.
    knows_all_packages = not recipe.packages and recipe.installed <= _KNOWN_PACKAGES
    return {
        "path": [*libraries.standard_path(), *folders],
        "granted": granted,
        "modules": ["runner.sdk", "math", "itertools", *sorted(recipe.modules)],
        "allowed": recipe.allowed,
        "libraries": [*libraries.standard_grants(), *grants],
        "grants": list(recipe.grants),
        "user": user,
        "bare_fork": has_seccomp and knows_all_packages,
        "landlock": "landlock" not in missing,
        "filter": seccomp.snapshot_filter(writes) if has_seccomp else b"",
        "run_filter": seccomp.run_filter() if has_seccomp else b"",
    }
