"""The calls about apps, their versions and their backtests."""

from os import PathLike
from pathlib import Path

from runner.client.calls import Call, call, delete, endpoint
from runner.devtools.local.files import read_app
from runner.model import views
from runner.model.base import Page
from runner.model.fixtures import Backtest

App = str | PathLike[str] | dict[str, str]
"""The path of a file or a folder, or the files themselves by name."""


def _files(app: App) -> dict[str, str]:
    return app if isinstance(app, dict) else read_app(Path(app))


class AppEndpoints:
    @endpoint
    def deploy(self, app: App, *, force: bool = False) -> Call[views.Deployment]:
        return call(views.Deployment, "POST", "/apps").sending(files=_files(app), force=force)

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
    def start_backtest(self, app: App, runs: int) -> Call[Backtest]:
        return call(Backtest, "POST", "/backtests").sending(files=_files(app), runs=runs)

    @endpoint
    def backtest(self, id: str) -> Call[Backtest]:
        return call(Backtest, "GET", "/backtests/{}", id)

    @endpoint
    def backtests(
        self, *, app: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Call[Page[Backtest]]:
        return call(Page[Backtest], "GET", "/backtests").where(app=app, limit=limit, cursor=cursor)
