"""What the platform offers to the example apps. Name this file in the `tools` setting."""

from runner import tool
from runner.sdk import ToolError

_CAFE = {"name": "Blue Harbour Cafe", "email": "accounts@blueharbour.example"}
# `hookrunner run` calls its tenant "local", and the playground calls it "_workbench".
_CUSTOMERS = {(tenant, "cus_7"): _CAFE for tenant in ("acme", "local", "_workbench")}


@tool
def get_customer(id: str, tenant: str) -> dict[str, str]:
    """`tenant` comes from the host, so an app sees only its own tenant's customers."""
    if (tenant, id) not in _CUSTOMERS:
        raise ToolError(f"There is no customer {id!r}.")
    return _CUSTOMERS[tenant, id]
