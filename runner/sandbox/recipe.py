"""What a snapshot is made of, and the confinement that follows from it."""

import sys
from dataclasses import dataclass
from pathlib import Path

from runner.guest.messages import ScratchConfig, SnapshotConfig
from runner.sandbox import libraries, seccomp
from runner.sandbox.layers import missing_layers, sandbox_user
from runner.sandbox.libraries import Grant
from runner.sandbox.open_files import can_inspect_any_process

TRUSTED = "trusted.pem"
"""The file in a scratch root with the certificate authorities that the host trusts."""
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
    is_app: bool = False
    """Its runs have threads."""
    has_scratch: bool = False

    @property
    def knows_all_packages(self) -> bool:
        return not self.packages and self.installed <= _KNOWN_PACKAGES


def _is_others_code(module: str, recipe: Recipe) -> bool:
    """Whether it is in a package that may not bear being loaded in a snapshot."""
    package = module.partition(".")[0]
    return not recipe.knows_all_packages and package not in {*sys.stdlib_module_names, "runner"}


def _scratch_config(root: str, grants: list[Grant]) -> ScratchConfig:
    """Each run adds Landlock rules of its own. Few are needed, since the snapshot's hold too."""
    trusted = f"{root}/{TRUSTED}"
    around_root = set(Path(root).parents)
    kept = {(trusted, "read")}
    for path, mode in grants:
        real = Path(path).resolve()
        covering = [each for each in (real, *real.parents) if each not in around_root]
        if covering:
            kept.add((str(covering[-1]), "write" if mode == "write" else "read"))
    return {
        "kept": sorted(kept),
        "trusted": trusted,
        "inspectable": not can_inspect_any_process(),
    }


def user_of(recipe: Recipe) -> int | None:
    """The user that its runs have, if it is not the host's."""
    if recipe.grants:  # files that a run shares with the host keep its user, so both can use them
        return None
    _, grants = libraries.package_grants(recipe.installed | {"tzdata"})
    paths = [path for path, _ in grants]
    return sandbox_user([*paths, recipe.packages] if recipe.packages else paths)


def config_of(recipe: Recipe, root: str | None = None) -> SnapshotConfig:
    """`root` is the folder that holds its runs' scratch folders."""
    granted, grants = libraries.package_grants(recipe.installed | {"tzdata"})
    folders = list(granted)
    if recipe.packages:
        folders.insert(0, recipe.packages)
        grants.append((recipe.packages, "read"))
    missing = missing_layers()
    has_seccomp = "seccomp" not in missing
    kept = [*libraries.standard_grants(), *grants]
    narrowed = list(recipe.grants)
    if root is not None:
        kept += libraries.everyday_grants()
        narrowed.append((root, "write"))
    writes = any(mode != "read" for _, mode in narrowed)
    names = sorted(recipe.modules)
    packages = [name for name in names if _is_others_code(name, recipe)]
    return {
        "path": list(libraries.standard_path()),
        "package_folders": folders,
        "granted": granted,
        "modules": ["runner.sdk", "math", *(name for name in names if name not in packages)],
        "packages": packages,
        "allowed": recipe.allowed,
        "libraries": kept,
        "grants": narrowed,
        "user": user_of(recipe),
        # A package that we do not know may rely on its after-fork hooks, which a bare fork skips.
        "bare_fork": has_seccomp and recipe.knows_all_packages,
        "landlock": "landlock" not in missing,
        "filter": seccomp.snapshot_filter(writes, recipe.is_app) if has_seccomp else b"",
        "is_app": recipe.is_app,
        "thread_filter": seccomp.thread_filter() if has_seccomp and recipe.is_app else None,
        "scratch": None if root is None else _scratch_config(root, kept),
        "must_allow_inspection": not can_inspect_any_process(),
        "run_filter": seccomp.run_filter() if has_seccomp else b"",
    }
