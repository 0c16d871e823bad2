"""Routes for apps, their versions and their backtests."""

from runner.model.base import Page
from runner.model.fixtures import Backtest
from runner.model.requests import Deploy, PutSecret, Rollback, StartBacktest
from runner.model.views import AppView, Deployment, SecretView, VersionView
from runner.web.api.routing import Cursor, Do, Limit, Who, router

routes = router("apps")


@routes.post("/apps", status_code=201)
async def deploy(who: Who, do: Do, body: Deploy) -> Deployment:
    """Upload a version. It goes live, unless it has to wait for approval."""
    return await do.deploys.deploy(who, body)


@routes.get("/apps")
async def list_apps(who: Who, do: Do, limit: Limit = 100, cursor: Cursor = None) -> Page[AppView]:
    return do.apps.page(who, limit, cursor)


@routes.get("/apps/{app}")
async def get_app(who: Who, do: Do, app: str) -> AppView:
    return do.apps.get(who, app)


@routes.delete("/apps/{app}", status_code=204)
async def delete_app(who: Who, do: Do, app: str, force: bool = False) -> None:
    await do.apps.delete(who, app, force)


@routes.get("/apps/{app}/versions")
async def list_versions(
    who: Who, do: Do, app: str, limit: Limit = 100, cursor: Cursor = None
) -> Page[VersionView]:
    return await do.apps.versions(who, app, limit, cursor)


@routes.get("/apps/{app}/versions/{version}")
async def get_version(who: Who, do: Do, app: str, version: int) -> VersionView:
    """A version, with its files."""
    return await do.apps.version(who, app, version)


@routes.post("/apps/{app}/rollback")
async def rollback(who: Who, do: Do, app: str, body: Rollback | None = None) -> Deployment:
    return await do.deploys.rollback(who, app, body or Rollback())


@routes.get("/apps/{app}/secrets")
async def list_secrets(who: Who, do: Do, app: str) -> Page[SecretView]:
    """Their names, and which are set. No route gives a value."""
    return do.secrets.page(who, app)


@routes.put("/apps/{app}/secrets/{name}")
async def set_secret(who: Who, do: Do, app: str, name: str, body: PutSecret) -> SecretView:
    return await do.secrets.put(who, app, name, body)


@routes.delete("/apps/{app}/secrets/{name}", status_code=204)
async def remove_secret(who: Who, do: Do, app: str, name: str) -> None:
    await do.secrets.remove(who, app, name)


@routes.post("/backtests", status_code=202)
async def start_backtest(who: Who, do: Do, body: StartBacktest) -> Backtest:
    """Play an app's last runs against a candidate. Nothing is deployed."""
    return await do.backtests.start(who, body)


@routes.get("/backtests")
async def list_backtests(
    who: Who, do: Do, app: str | None = None, limit: Limit = 100, cursor: Cursor = None
) -> Page[Backtest]:
    return await do.backtests.page(who, app, limit, cursor)


@routes.get("/backtests/{id}")
async def get_backtest(who: Who, do: Do, id: str) -> Backtest:
    return await do.backtests.get(who, id)
