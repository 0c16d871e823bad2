"""Every setting, declared once. Read from a flag, a HOOKRUNNER_* variable, or hookrunner.toml."""

import json
import os
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyNetwork,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, InitSettingsSource, NoDecode, SettingsConfigDict

from runner.errors import InvalidInput, SetupError
from runner.model.base import Lowered
from runner.model.documents import Place, explain, line_of, parse_toml, read_text
from runner.model.governance import Amount
from runner.model.sandboxes import SandboxPolicy, Template
from runner.model.units import Duration, Size

FILE = "hookrunner.toml"
CONNECTION = "connection.json"
"""The file in the data folder that gives client commands the URL and the token."""


def _split(value: Any) -> Any:
    """Reads a list that is written as JSON or with commas, and splits its items at commas too."""
    if isinstance(value, str):
        value = json.loads(value) if value.lstrip().startswith("[") else [value]
    if not isinstance(value, list | tuple):
        return value
    parts = [part.strip() for item in value for part in str(item).split(",")]
    return [part for part in parts if part]


def _check_proxy(url: SecretStr) -> SecretStr:
    try:
        parts = urlsplit(url.get_secret_value().strip())
        if parts.scheme == "http" and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ValueError("write it as http://host:port")


Listed = BeforeValidator(_split)
Texts = Annotated[list[str], NoDecode, Listed]


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hookrunner"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HOOKRUNNER_",
        env_ignore_empty=True,
        frozen=True,
        use_attribute_docstrings=True,
        validate_default=False,
        defer_build=True,
    )

    data: Path = Path(".hookrunner")
    """The folder for the store, the keys, the index and connection.json."""
    role: Annotated[Literal["all", "api", "worker"], Lowered] = "all"
    """What this process does. The roles api and worker need nats_url."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int | None = Field(None, ge=0, le=65535)
    """The HTTP port; 0 picks a free one. By default 8080, and none for a worker."""
    public_url: str | None = None
    """The URL at which this service is reached, if it is behind a proxy. It may have a path."""
    url: str | None = None
    """For client commands: the API's URL. By default it is read from connection.json."""
    token: SecretStr | None = None
    """For client commands: the token. By default it is read from connection.json."""
    operator_token: SecretStr | None = None
    """An operator token of your own choice, of 24 characters or more. By default one is made."""
    secret_keys: SecretStr | None = None
    """Encryption keys, newest first, apart by commas. By default they are in the data folder."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Lowered] = "info"
    """The least level that the service logs."""

    nats_url: SecretStr | None = None
    """Your own NATS servers, apart by commas. With none, the service runs one."""
    nats_credentials: Path | None = None
    """A NATS .creds file."""
    nats_ca: Path | None = None
    """The certificate authority to trust for NATS."""
    nats_cert: Path | None = None
    """A client certificate for NATS."""
    nats_key: Path | None = None
    """That certificate's key."""
    replicas: int | None = Field(None, ge=1, le=5)
    """Copies of each stream. By default 3 on a cluster, else 1."""
    partitions: int = Field(16, ge=1, le=256)
    """Groups of tenants, and so the most workers that can share the load. Fixed at first start."""
    nats_server: Path | None = None
    """The nats-server binary to run."""
    fetch_nats: bool = True
    """Whether to fetch nats-server if none of 2.12.9 or later is found."""
    sync: Annotated[Literal["1s", "always"], Lowered] = "1s"
    """How often the embedded NATS server writes through to the disk."""

    retention: Duration = 14 * 86400.0
    """How long finished events, results, logs and recordings are kept."""
    store_size: Size = Field(20 << 30, ge=4 << 20)
    """The most disk that events and their history may take."""
    tenant_quota: Size = 2 << 30
    """The most that one tenant's events may take."""
    source_rate_limit: float = Field(2000, gt=0)
    """Deliveries a second to one source, in one API process, unless the source sets its own."""

    workers: int | None = Field(None, ge=1)
    """Worker processes on this machine. By default one for every three cores."""
    max_processes: int = Field(256, ge=1)
    """Sandboxes at once, in each worker process."""
    memory_budget: Size | None = Field(None, ge=16 << 20)
    """Memory for all runs on this machine. By default half of the cgroup's, or of the machine's."""
    drain_timeout: Duration = 30.0
    """How long a stopping worker waits for its runs."""
    max_timeout: Duration = 900.0
    """The ceiling on an app's limits.timeout."""
    max_memory: Size = 2 << 30
    """The ceiling on an app's limits.memory."""
    max_concurrency: int = Field(256, ge=1)
    """The ceiling on an app's limits.concurrency."""
    min_schedule_period: Duration = 1.0
    """The shortest time between two ticks that a new version's schedule may have."""
    snapshot_idle: Duration = 600.0
    """How long an unused snapshot is kept."""
    reuse_processes: bool = True
    """Whether a busy installation's attempts share a process that rewinds. If not, each forks."""

    allow_modules: Texts = []
    """Modules to add to the allow-list."""
    deny_modules: Texts = []
    """Modules to take off the allow-list."""
    allow_packages: Texts = []
    """Packages that apps may name as dependencies, with version bounds if you wish."""
    allow_private_networks: Annotated[list[IPvAnyNetwork], NoDecode, Listed] = []
    """Private ranges, as CIDRs, that handlers may reach."""
    egress_proxy: Annotated[SecretStr, AfterValidator(_check_proxy)] | None = None
    """A proxy for handlers' calls and senders' certificates, as http://user:password@host:port."""
    allow_missing_layers: Annotated[list[Literal["seccomp", "landlock"]], NoDecode, Listed] = []
    """Kernel layers to run without, if this machine lacks them."""
    tools: str | None = None
    """A module, or the path of a .py file, whose functions carry @runner.tool."""

    policy_file: Path | None = None
    """Rules to load at start."""
    approval_expiry: Duration = 3 * 86400.0
    """How long an approval waits for a decision."""
    price_per_run: Amount = Decimal(0)
    """What each attempt costs an attached budget."""
    price_per_cpu_second: Amount = Decimal(0)
    """What a second of CPU costs."""
    price_per_http_call: Amount = Decimal(0)
    """What an HTTP call costs."""

    tenant_consent: bool = False
    """Whether a wider version waits for each tenant. It applies from an app's next deploy."""
    hold_after_failures: int | None = Field(None, ge=1)
    """After so many failing attempts in a row, an installation's runs wait. By default never."""
    notice_url: SecretStr | None = None
    """Where to post notices, as Standard Webhooks."""
    notice_secret: SecretStr | None = None
    """What they are signed with: whsec_ and then base64."""

    sandboxes_per_token: int = Field(200, ge=0)
    """The most live workbench sandboxes that one token may have."""
    sandbox_quota: Size = 256 << 20
    """The most that one workbench sandbox's files may take."""
    workspaces: dict[str, Path] = {}
    """Folders, by name, that workbench sandboxes may be granted paths in."""
    templates: dict[str, Template] = {}
    """Named sets of policy and packages for workbench sandboxes."""
    sandbox_ceiling: SandboxPolicy = Field(default_factory=SandboxPolicy)
    """The most that a workbench sandbox's policy may ask for."""

    @property
    def proxy_url(self) -> str | None:
        return self.egress_proxy.get_secret_value().strip() if self.egress_proxy else None

    def policy_text(self) -> str:
        """The rules in `policy_file`, if there is one."""
        if self.policy_file is None:
            return ""
        try:
            return read_text(self.policy_file.read_bytes(), str(self.policy_file))
        except OSError as error:
            raise SetupError(
                f"The `policy_file` {self.policy_file} cannot be read: {error.strerror}."
            ) from None

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, settings_cls: type[BaseSettings], init_settings: Any, env_settings: Any, **_: Any
    ) -> tuple[Any, ...]:
        from_file = InitSettingsSource(settings_cls, parse_toml(_file_text(), FILE))
        return init_settings, env_settings, from_file


def _file_text() -> str:
    return read_text(Path(FILE).read_bytes(), FILE) if os.path.isfile(FILE) else ""


def _origin(place: Place, flags: dict[str, Any]) -> str:
    """Where a setting's value came from: its flag, its variable, or its line in the file."""
    name = str(place[0])
    if name in flags:
        return "--" + name.replace("_", "-")
    variable = f"HOOKRUNNER_{name.upper()}"
    if os.environ.get(variable):
        return variable
    return f"{FILE}, line {line_of(_file_text(), place)}"


def load_settings(**flags: Any) -> Settings:
    flags = {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings(**flags)
    except ValidationError as error:
        faults = [
            f"{_origin(each['loc'], flags)}: {explain(each, Settings)}" for each in error.errors()
        ]
        raise InvalidInput.listing("The settings cannot be used:", faults) from None
    except ValueError as error:
        raise InvalidInput(f"The settings cannot be used: {error}. Write it as JSON.") from None
