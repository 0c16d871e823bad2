"""Checks an upload, and makes it a version. `rollouts.py` gives that to installations."""

from typing import Any

from runner.errors import Conflict, Forbidden, InvalidInput, PolicyDenied
from runner.model.bundles import Bundle, Upload
from runner.model.catalog import ALL, App, Version
from runner.model.documents import suggestion
from runner.model.manifest import Manifest
from runner.model.permissions import hosts_of, new_requests, new_uses_of_credentials
from runner.model.requests import Deploy, Rollback
from runner.model.rules import Decision
from runner.model.units import show_duration, show_size
from runner.model.views import Deployment
from runner.operations.access import Actor
from runner.operations.apps import Apps
from runner.operations.parts import Operation, Parts
from runner.operations.rollouts import Rollouts
from runner.runtime.building import check_import
from runner.runtime.governance.approvals import approval_id
from runner.runtime.governance.governor import Asker
from runner.runtime.packages import check_requirements
from runner.runtime.programs import Built


class Deploys(Operation):
    """Takes an upload through its checks, the rules and any approval, to a live version."""

    def __init__(self, parts: Parts, apps: Apps, rollouts: Rollouts) -> None:
        super().__init__(parts)
        self._apps = apps
        self._rollouts = rollouts

    async def build(self, actor: Actor, files: Upload) -> Built:
        """Check an upload in every way that needs no installation."""
        actor.require("deploy")
        bundle = Bundle.of(files)
        _check_owner(actor, self._catalog.apps.get(ALL, bundle.manifest.name))
        if faults := self._not_offered(bundle):
            raise InvalidInput.listing("The app asks for more than this service offers:", faults)
        return await self._parts.programs.build(bundle)

    def _not_offered(self, bundle: Bundle) -> list[str]:
        """A fault for each limit, package or tool that the operator does not offer."""
        settings = self._settings
        manifest = bundle.manifest
        faults = []
        for name, ceiling, shown in (
            ("timeout", settings.max_timeout, show_duration(settings.max_timeout)),
            ("memory", settings.max_memory, show_size(settings.max_memory)),
            ("concurrency", settings.max_concurrency, str(settings.max_concurrency)),
        ):
            given = name in manifest.limits.model_fields_set
            if given and getattr(manifest.limits, name) > ceiling:
                place = bundle.place("limits", name)
                faults.append(
                    f"{place}: limits.{name} is over the ceiling of {shown} (`max_{name}`)."
                )
        for position, schedule in enumerate(manifest.schedule):
            if schedule.shortest_period() < settings.min_schedule_period:
                place = bundle.place("schedule", position, "cron" if schedule.cron else "every")
                faults.append(
                    f"{place}: the schedule {schedule.name} ticks more often than every "
                    f"{show_duration(settings.min_schedule_period)} (`min_schedule_period`)."
                )
        try:
            check_requirements(manifest.dependencies, settings.allow_packages)
        except InvalidInput as error:
            faults.append(f"{bundle.place('dependencies')}: {error.message}")
        offered = sorted(self._parts.tools)
        for name in manifest.tools:
            if name not in offered:
                faults.append(
                    f"{bundle.place('tools')}: the tool {name!r} is not offered. "
                    f"{suggestion(name, offered)}"
                )
        return faults

    async def deploy(self, actor: Actor, request: Deploy) -> Deployment:
        built = await self.build(actor, request.upload())
        warnings = await self._warnings(built)
        manifest = built.bundle.manifest
        name = manifest.name
        self._rollouts.check(name, built.bundle.declared, request.force, request.canary)
        app = self._catalog.app(name)
        live = self._catalog.versions.get(name, app.live) if app else None
        # A live version that this process cannot read may allow less than it seems to.
        allowed_so_far = live.manifest if live and not live.unknown_keys else None
        asks = new_requests(allowed_so_far, manifest)
        decision = self._decide(actor, manifest, asks)
        staged: dict[str, Any] = {} if request.canary is None else {"canary": request.canary}
        version = await self._add_version(actor, built, decision.allowed, request.audience)
        await self._audit(
            actor, "deploy", app=name, version=version.number, force=request.force, **staged
        )
        if request.audience is not None:
            await self._audit(actor, "set_audience", app=name, tenants=request.audience)
        if decision.allowed:
            deployment = await self._rollouts.release(version, request.force, request.canary)
            return deployment.model_copy(update={"warnings": warnings + deployment.warnings})
        approval = await self._governor.approvals.request(
            approval_id("deploy", version.bundle),
            "deploy",
            {
                "asks_for": asks,
                "force": request.force,
                "replaces": app.live if app else None,
                **staged,
            },
            decision,
            app=name,
            version=version.number,
            requested_by=actor.name,
        )
        return Deployment(
            app=name,
            version=version.number,
            status="awaiting_approval",
            approval_id=approval.id,
            asks_for=asks,
            warnings=warnings,
            missing_secrets=self._accounts.missing_secrets(manifest),
        )

    async def _warnings(self, built: Built) -> list[str]:
        """What the app's import shows. It never stops a deploy, which may be mending an outage."""
        executor = self._parts.programs.executor
        report = await check_import(
            executor, built.bundle, built.program, self._settings.max_memory
        )
        return [*report.faults, *report.warnings]

    def _decide(self, actor: Actor, manifest: Manifest, asks: dict[str, list[str]]) -> Decision:
        """Asks the rules. Where none applies, a developer who asks for more needs approval."""
        context = {
            "role": actor.role,
            "by": actor.name,
            "hosts": [rule.host for rule in hosts_of(manifest) if rule.host],
            "tools": manifest.tools,
            "packages": manifest.dependencies,
            "events": [
                *(pattern for each in manifest.subscriptions for pattern in each.events),
                *manifest.waits_for,
            ],
        }
        decision = self._governor.check("deploy", context, Asker(actor.name, app=manifest.name))
        if not decision.allowed and not decision.requires_approval:
            raise PolicyDenied(decision.reason, rule=decision.rule)
        if decision.rule is None and asks and actor.role == "developer":
            reason = f"This version asks for new {' and '.join(asks)}."
            return Decision(allowed=False, requires_approval=True, reason=reason)
        return decision

    async def _add_version(
        self, actor: Actor, built: Built, approved: bool, audience: list[str] | None
    ) -> Version:
        name = built.bundle.manifest.name
        blob = await self._parts.programs.save(built)

        def next_number(old: App | None) -> App:
            _check_owner(actor, old)
            owner = actor.name if actor.role == "developer" else None
            app = old or App(name=name, owner=owner)
            if audience is not None:
                app = app.model_copy(update={"audience": sorted(set(audience))})
            return app.model_copy(update={"latest": app.latest + 1, "deleted": False})

        app = await self._catalog.apps.update(ALL, name, next_number)
        number = app.latest
        version = Version(
            app=name,
            number=number,
            manifest=built.bundle.manifest,
            lone_file=built.bundle.lone_file,
            bundle=blob,
            wheels=built.wheels,
            created_at=self._clock.utc(),
            created_by=actor.name,
            approved=approved,
        )
        return await self._catalog.versions.put(name, number, version)

    def check_asks_no_more(self, version: Version, asked: dict[str, list[str]]) -> None:
        """Another version may have gone live since, on whose terms tenants gave credentials."""
        app = self._catalog.app(version.app)
        live = self._catalog.versions.get(version.app, app.live) if app else None
        if live is None or live.number > version.number:
            return
        uses = new_uses_of_credentials(live.manifest, version.manifest)
        if unlisted := [use for use in uses if use not in asked.get("credentials", ())]:
            raise Conflict(
                f"Beside version {live.number}, which is now live, this would also "
                f"{' and '.join(unlisted)}. Deny it, and have it deployed again."
            )

    async def rollback(self, actor: Actor, name: str, request: Rollback) -> Deployment:
        app = self._apps.find(actor, "deploy", name)
        if app.canary is not None and request.version in (None, app.live):
            deployment = await self._rollouts.end_canary(app, reason=None)
            await self._audit(actor, "rollback", app=name, canary=app.canary.version)
            return deployment
        last = app.last_canary
        is_past_a_canary = last is not None and last.ended_at.timestamp() > (app.live_since or 0)
        if last and is_past_a_canary and last.outcome == "rolled_back" and not request.version:
            raise Conflict(
                f"The canary, version {last.version}, is rolled back already, and version "
                f"{app.live} is live. To go further back, name a version with --to."
            )
        every = self._catalog.versions.within(name).values()
        once_live = [each.number for each in every if each.approved and not each.only_staged]
        earlier = [number for number in once_live if number < (app.live or 0)]
        if request.version is None and not earlier:
            raise Conflict(f"{name} has no earlier version to go back to.")
        version = self._apps.find_version(name, request.version or max(earlier))
        if not version.approved:
            raise Conflict(f"Version {version.number} was never approved.")
        # Tenants may have given their credentials since, on the live version's terms.
        live = self._catalog.versions.get(name, app.live)
        uses = new_uses_of_credentials(live.manifest, version.manifest) if live else []
        asks = {"credentials": uses} if uses else {}
        if not self._decide(actor, version.manifest, asks).allowed and actor.role != "operator":
            raise Forbidden("The rules require approval for this. Deploy the old code again.")
        deployment = await self._rollouts.release(version, request.force)
        await self._audit(actor, "rollback", app=name, version=version.number)
        return deployment


def _check_owner(actor: Actor, app: App | None) -> None:
    if app is not None and actor.role == "developer" and app.owner != actor.name:
        raise Forbidden(f"The name {app.name!r} belongs to someone else's app. Choose another.")
