"""A deployed app as the playground opens it: one module to edit, and iparams to start from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from runner.model.bundles import Bundle
from runner.model.iparams import Iparam, is_url
from runner.model.manifest import Manifest

_EXAMPLES: dict[str, Any] = {"boolean": False, "integer": 1, "number": 1, "date": "2026-01-31"}


@dataclass(frozen=True)
class OpenedApp:
    version: int
    bundle: Bundle
    asked_file: str | None

    @property
    def manifest(self) -> Manifest:
        return self.bundle.manifest

    @property
    def event_types(self) -> dict[str, str]:
        """For each function that events or schedules call: the type to give its sample event."""
        types: dict[str, str] = {}
        for each in self.manifest.subscriptions:
            types.setdefault(each.call, each.events[0].replace("*", "sample"))
        for schedule in self.manifest.schedule:
            types.setdefault(schedule.call, schedule.name)
        return types

    @property
    def file(self) -> str:
        """The module that was asked for, or else the one with the first function."""
        modules = self.bundle.modules
        if self.asked_file in [file for file, _ in modules.values()]:
            return str(self.asked_file)
        first_call = next(iter(self.event_types))
        file, _ = modules[first_call.partition(":")[0]]
        return file

    @property
    def hosts(self) -> list[str]:
        return [rule.host for rule in self.manifest.network if rule.host and rule.tcp is None]

    @property
    def url_iparams(self) -> list[str]:
        return [rule.iparam for rule in self.manifest.network if rule.iparam and rule.tcp is None]

    def hosts_in(self, iparams: Mapping[str, Any]) -> list[str]:
        """Those that the app may call because an iparam names them."""
        hosts = []
        for name in self.url_iparams:
            url = iparams.get(name, self.manifest.iparams[name].default)
            if isinstance(url, str) and is_url(url):
                hosts.append(urlsplit(url).netloc.rpartition("@")[2])
        return hosts

    def example_iparams(self) -> dict[str, Any]:
        """The defaults, and a stand-in for each required iparam that has none."""
        return {
            name: self._example(name, spec) if spec.default is None else spec.default
            for name, spec in self.manifest.iparams.items()
            if spec.required or spec.default is not None
        }

    def _example(self, name: str, spec: Iparam) -> Any:
        if spec.type == "url" or name in self.url_iparams:
            return "https://service.example/"
        if spec.options:
            return spec.options[: spec.min or 1] if spec.type == "choices" else spec.options[0]
        if spec.type in _EXAMPLES:
            bounds = [bound for bound in (spec.min, spec.max) if bound is not None]
            return bounds[0] if bounds else _EXAMPLES[spec.type]
        return {} if spec.type == "json" else "stand-in".ljust(spec.min or 0, "x")[: spec.max]
