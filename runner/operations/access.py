"""The one place that decides who may do what."""

import hashlib
from dataclasses import dataclass

from runner.clock import Clock
from runner.errors import Forbidden, Unauthorized
from runner.model.catalog import ALL, Token
from runner.model.names import trial_tenant_of
from runner.store.catalog import Catalog
from runner.store.index.search import Scope

# For each action, the roles that may do it beside the operator, who may do everything. A tenant's
# token is further held to its tenant, and a developer's to their own apps.
_ROLES: dict[str, tuple[str, ...]] = {
    "read": ("viewer", "developer", "tenant"),
    "read a tenant's set-up": ("viewer", "tenant"),
    "read code": ("viewer", "developer"),
    "read the service's set-up": ("viewer",),
    "deploy": ("developer",),
    "pull runs": ("developer",),
    "use sandboxes": ("developer",),
    "install": ("tenant",),
    "send": ("tenant",),
    "replay": ("tenant",),
    "operate": (),
}
_IN_A_TEST_TENANT = ("read a tenant's set-up", "install", "send", "replay")
"""What a developer may do too, in their own test tenant."""


def token_key(secret: str) -> str:
    """The key that a token is stored under. Tokens are long and random, so a plain hash will do."""
    return hashlib.sha256(secret.encode("utf-8", "replace")).hexdigest()


@dataclass(frozen=True)
class Actor:
    """Whoever is asking: their token, and the tenant or apps that it is held to."""

    token: Token
    scope: Scope

    @property
    def name(self) -> str:
        return self.token.name

    @property
    def role(self) -> str:
        return self.token.role

    def is_testing(self, tenant: str | None) -> bool:
        return tenant is not None and tenant == self.scope.test_tenant

    def _has_role_for(self, action: str, tenant: str | None) -> bool:
        if self.role == "operator" or self.role in _ROLES[action]:
            return True
        return action in _IN_A_TEST_TENANT and self.is_testing(tenant)

    def may(self, action: str, *, tenant: str | None = None, app: str | None = None) -> bool:
        if not self._has_role_for(action, tenant):
            return False
        if tenant is not None and self.scope.tenant not in (None, tenant):
            return False
        return app is None or self.scope.apps is None or app in self.scope.apps

    def require(self, action: str, *, tenant: str | None = None, app: str | None = None) -> None:
        if not self._has_role_for(action, tenant):
            roles = " or ".join(("operator", *_ROLES[action]))
            message = f"A {self.role}'s token cannot do this. It takes the role {roles}."
            if self.scope.test_tenant and action in _IN_A_TEST_TENANT:
                message += f" A developer can in their own test tenant, {self.scope.test_tenant}."
            raise Forbidden(message)
        if not self.may(action, tenant=tenant, app=app):
            held_to = "app" if self.scope.tenant is None else "tenant"
            raise Forbidden(f"This token is not for that {held_to}.")

    def owns(self, owner: str | None) -> bool:
        """Whether something that one person made, such as a sandbox, is theirs to see."""
        if self.role in ("operator", "viewer"):
            return True
        return self.role == "developer" and owner == self.owner_name

    @property
    def owner_name(self) -> str:
        return f"{self.role}:{self.name}"


async def authenticate(catalog: Catalog, clock: Clock, secret: str | None) -> Actor:
    if not secret:
        raise Unauthorized("Send a token, as `Authorization: Bearer <token>`.")
    return await holder_of(catalog, clock, token_key(secret))


async def holder_of(catalog: Catalog, clock: Clock, key: str) -> Actor:
    """The actor of the token that is stored under `key`, if that token still counts."""
    await catalog.sync()
    token = catalog.tokens.get(ALL, key)
    if token is None:
        raise Unauthorized("This token is not known. Check it, or ask the operator for one.")
    if token.revoked:
        raise Unauthorized("This token has been revoked. Ask for a new one.")
    if token.expires_at is not None and token.expires_at <= clock.utc():
        raise Unauthorized("This token has expired. Ask for a new one.")
    if token.role != "developer":
        return Actor(token, Scope(token.tenant))
    apps = tuple(app.name for app in catalog.apps.all() if app.owner == token.name)
    return Actor(token, Scope(None, apps, trial_tenant_of(token.name)))
