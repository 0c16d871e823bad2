"""What code with no manifest may do."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, IPvAnyNetwork

from runner.model.base import Input
from runner.model.network import HttpRule
from runner.model.units import Duration, Size

_HostOrRule = Annotated[
    HttpRule, BeforeValidator(lambda each: {"host": each} if isinstance(each, str) else each)
]


class Policy(Input):
    """What code in a Sandbox may do. Durations take seconds or "20s"; sizes, bytes or "64MiB"."""

    timeout: Duration = 20.0
    cpu: Duration | None = None
    memory: Size = 256 << 20
    allow_modules: tuple[str, ...] = ()
    deny_modules: tuple[str, ...] = ()
    network: tuple[_HostOrRule, ...] = ()
    """Hosts, or tables as under [[network]]."""
    allow_private_networks: tuple[IPvAnyNetwork, ...] = ()
    mounts: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], Path] = {}
    """Read-only files or folders, by the name that the code opens them under."""
    input_folder: Path | None = None
    """Read-only, as `input/`."""
    output_folder: bool = False
    """A temporary `output/`, whose files come back in `outcome.files`."""
    output_size: Size = 64 << 20
