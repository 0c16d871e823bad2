"""What a module of pages declares: its place in the menu, and its routes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from fastapi import Response

from runner.web.console.visit import Visit

View = Callable[[Visit], Awaitable[Response]]


@dataclass(frozen=True)
class Route:
    """A method and a path, and the view that answers them."""

    method: str
    path: str
    view: View
    again: View | None = None
    """The page with the form, which is shown again with the reason if the form is refused."""


@dataclass
class Section:
    """An entry in the menu, and the routes of its pages."""

    title: str
    path: str
    icon: str
    """An SVG path, on a grid of 16."""
    needs: str = "read"
    """The permission that shows it in the menu. Access itself is checked by the operations."""
    routes: list[Route] = field(default_factory=list)

    def get(self, path: str) -> Callable[[View], View]:
        return self._adding("GET", path, None)

    def post(self, path: str, again: View | None = None) -> Callable[[View], View]:
        """Adds the view that takes a form. `again` is the page to show if it is refused."""
        return self._adding("POST", path, again)

    def _adding(self, method: str, path: str, again: View | None) -> Callable[[View], View]:
        def add(view: View) -> View:
            self.routes.append(Route(method, path, view, again))
            return view

        return add
