"""The calls about apps, their versions and their backtests."""

from base64 import b64encode
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from runner.client.calls import Call, call, delete, endpoint
from runner.devtools.local.data_files import left_out_warnings
from runner.devtools.local.files import app_root, read_app
from runner.model import views
from runner.model.base import Page
from runner.model.bundles import Upload
from runner.model.fixtures import Backtest

App = str | PathLike[str] | Upload
"""The path of a file or a folder, or the files themselves by name. Data files may be bytes."""


def _upload(app: App) -> Upload:
    return app if isinstance(app, Mapping) else read_app(Path(app))


def _fields(upload: Upload) -> dict[str, Any]:
    """`data` is left out where there is none, since an older server would refuse it."""
    files = {name: text for name, text in upload.items() if not isinstance(text, bytes)}
    data = {
        name: b64encode(content).decode()
        for name, content in upload.items()
        if isinstance(content, bytes)
    }
    return {"files": files, "data": data or None}


class AppEndpoints:
    @endpoint
    def deploy(
        self,
        app: App,
        *,
        force: bool = False,
        canary: float | None = None,
        audience: list[str] | None = None,
    ) -> Call[views.Deployment]:
        upload = _upload(app)
        left_out = (
            [] if isinstance(app, Mapping) else left_out_warnings(app_root(Path(app)), upload)
        )

        def with_warnings(deployment: views.Deployment) -> views.Deployment:
            return deployment.model_copy(update={"warnings": deployment.warnings + left_out})

        request = call(views.Deployment, "POST", "/apps").sending(
            **_fields(upload), force=force, canary=canary, audience=audience
        )
        return request.then(with_warnings)

    @endpoint
    def rollback(
        self, app: str, *, version: int | None = None, force: bool = False
    ) -> Call[views.Deployment]:
        return call(views.Deployment, "POST", "/apps/{}/rollback", app).sending(
            version=version, force=force
        )

    @endpoint
    def apps(self, *, limit: int = 100, cursor: str | None = None) -> Call[Page[views.AppView]]:
        return call(Page[views.AppView], "GET", "/apps").where(limit=limit, cursor=cursor)

    @endpoint
    def app(self, app: str) -> Call[views.AppView]:
        return call(views.AppView, "GET", "/apps/{}", app)

    @endpoint
    def versions(
        self, app: str, *, limit: int = 100, cursor: str | None = None
    ) -> Call[Page[views.VersionView]]:
        return call(Page[views.VersionView], "GET", "/apps/{}/versions", app).where(
            limit=limit, cursor=cursor
        )

    @endpoint
    def version(self, app: str, version: int) -> Call[views.VersionView]:
        return call(views.VersionView, "GET", "/apps/{}/versions/{}", app, version)

    @endpoint
    def delete_app(self, app: str, *, force: bool = False) -> Call[None]:
        return delete("/apps/{}", app).where(force=force)

    @endpoint
    def secrets(self, app: str) -> Call[Page[views.SecretView]]:
        return call(Page[views.SecretView], "GET", "/apps/{}/secrets", app)

    @endpoint
    def set_secret(self, app: str, name: str, value: str) -> Call[views.SecretView]:
        return call(views.SecretView, "PUT", "/apps/{}/secrets/{}", app, name).sending(value=value)

    @endpoint
    def remove_secret(self, app: str, name: str) -> Call[None]:
        return delete("/apps/{}/secrets/{}", app, name)

    @endpoint
    def start_backtest(self, app: App, runs: int) -> Call[Backtest]:
        return call(Backtest, "POST", "/backtests").sending(**_fields(_upload(app)), runs=runs)

    @endpoint
    def backtest(self, id: str) -> Call[Backtest]:
        return call(Backtest, "GET", "/backtests/{}", id)

    @endpoint
    def backtests(
        self, *, app: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Call[Page[Backtest]]:
        return call(Page[Backtest], "GET", "/backtests").where(app=app, limit=limit, cursor=cursor)
