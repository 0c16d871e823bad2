"""Workbench sandboxes: their policy, their records and the requests about them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from runner.model.base import Input, Lowered, Record, Stored
from runner.model.network import Method
from runner.model.times import Time
from runner.model.units import Duration, Size, parse_duration

NetworkMode = Literal["none", "allowlist", "full"]
Capability = Literal["tools", "install_packages", "delete_files"]
_Texts = Annotated[list[Annotated[str, Field(max_length=1024)]], Field(max_length=200)]


class SandboxPolicy(Input):
    """One layer of a sandbox's policy. What is left out comes from the layer beneath."""

    network_mode: Annotated[NetworkMode, Lowered] | None = None
    allowed_hosts: _Texts | None = None
    allowed_methods: list[Method] | None = None
    workspace: str | None = None
    """The name of one of the operator's workspaces."""
    read_only_paths: _Texts | None = None
    read_write_paths: _Texts | None = None
    env_file: str | None = None
    capabilities: list[Capability] | None = None
    memory: Size | None = None


class Template(Input):
    """A named set of policy and packages to start a sandbox from."""

    policy: SandboxPolicy = Field(default_factory=SandboxPolicy)
    packages: list[str] = []


SandboxStatus = Literal["initializing", "ready", "running", "completed", "failed", "terminated"]
ACTIVE = ("initializing", "ready", "running")


class PolicyRequest(Input):
    """The layers that a sandbox's policy is to be built from."""

    policy: SandboxPolicy = Field(default_factory=SandboxPolicy)
    template: str | None = Field(None, max_length=256)
    trust_workspace_policy: bool = False
    """Whether to read the workspace's own policy file."""


class CreateSandbox(PolicyRequest):
    lang: Annotated[Literal["python"], Lowered] = "python"
    timeout: Duration = Field(600.0, le=86400)
    """How long the sandbox lives."""
    task_id: str | None = Field(None, max_length=256)
    metadata: dict[str, Any] = {}


class Explanation(Record):
    """A sandbox's effective policy, and where each part came from."""

    policy: dict[str, Any]
    origins: dict[str, str]
    """Where each part of the policy came from."""
    changes: dict[str, list[Any]] = {}
    """For a change: each part that differs, before and after."""


class SandboxView(Stored):
    id: str
    status: SandboxStatus
    lang: str
    timeout: float
    task_id: str | None
    metadata: dict[str, Any]
    policy: dict[str, Any]
    origins: dict[str, str]
    packages: list[str] = []
    owner: str
    created_at: Time
    expires_at: Time
    finished_at: Time | None = None
    error: str | None = None
    result: Any = None


class StoredSandbox(SandboxView):
    """A sandbox as the store keeps it, with fields that the API does not show."""

    token_id: str
    worker: str = ""
    wheels: list[str] = []

    def view(self) -> SandboxView:
        return SandboxView(**{name: getattr(self, name) for name in SandboxView.model_fields})


class Execute(Input):
    code: str = Field(max_length=200_000)
    timeout: Duration = 20.0
    event: str | None = Field(None, max_length=16 << 20)
    """A JSON body. With this or `event_number`, `handler(payload)` is called."""
    event_number: int | None = Field(None, ge=1, le=2**53)
    iparams: dict[str, Any] = {}


class Constraints(Input):
    constraints: SandboxPolicy


class Finish(Input):
    result: Any = None
    error: str | None = Field(None, max_length=8000)


class AddLog(Input):
    message: str = Field(max_length=16_000)
    level: Annotated[Literal["debug", "info", "warning", "error"], Lowered] = "info"


class InstallPackages(Input):
    packages: _Texts = Field(min_length=1)


class Cleanup(Input):
    older_than: Annotated[float, BeforeValidator(parse_duration), Field(ge=0, le=1e9)] = 3600


class FileView(Record):
    path: str
    size: int


class Liveness(Record):
    alive: bool


class SandboxStats(Record):
    total: int
    active: int
    by_status: dict[str, int]


class Removed(Record):
    removed: int
