"""What a module of pages declares: its place in the menu, and its routes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from fastapi import Response

from runner.web.console.visit import Visit

View = Callable[[Visit], Awaitable[Response]]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    view: View
    again: View | None = None


@dataclass
class Section:
    title: str
    path: str
    icon: str
    """An SVG path, on a grid of 16."""
    needs: str = "read"
    """The menu leaves it out for those who may not do this. The operations do the refusing."""
    routes: list[Route] = field(default_factory=list)

    def get(self, path: str) -> Callable[[View], View]:
        return self._adding("GET", path, None)

    def post(self, path: str, again: View | None = None) -> Callable[[View], View]:
        """`again` is the page with the form, to show with the reason if it is refused."""
        return self._adding("POST", path, again)

    def _adding(self, method: str, path: str, again: View | None) -> Callable[[View], View]:
        def add(view: View) -> View:
            self.routes.append(Route(method, path, view, again))
            return view

        return add
