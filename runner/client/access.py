"""The calls about tokens, the audit log and the encryption key."""

from runner.client.calls import Call, call, delete, endpoint
from runner.model import views
from runner.model.base import Page
from runner.model.catalog import Token
from runner.model.governance import AuditEntry


class AccessEndpoints:
    @endpoint
    def me(self) -> Call[Token]:
        return call(Token, "GET", "/me")

    @endpoint
    def create_token(
        self,
        role: str,
        *,
        name: str | None = None,
        tenant: str | None = None,
        expires_in: float | str | None = None,
    ) -> Call[views.NewToken]:
        return call(views.NewToken, "POST", "/tokens").sending(
            role=role, name=name, tenant=tenant, expires_in=expires_in
        )

    @endpoint
    def tokens(self, *, limit: int = 100, cursor: str | None = None) -> Call[Page[Token]]:
        return call(Page[Token], "GET", "/tokens").where(limit=limit, cursor=cursor)

    @endpoint
    def revoke_token(self, id: str) -> Call[None]:
        return delete("/tokens/{}", id)

    @endpoint
    def audit(
        self, *, tenant: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Call[Page[AuditEntry]]:
        return call(Page[AuditEntry], "GET", "/audit").where(
            tenant=tenant, limit=limit, cursor=cursor
        )

    @endpoint
    def rotate_key(self) -> Call[views.KeyRotation]:
        return call(views.KeyRotation, "POST", "/keys/rotate")
