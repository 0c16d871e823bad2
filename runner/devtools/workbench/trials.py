"""A deployed app with one module edited, run once under a sandbox's policy."""

from collections.abc import Callable
from dataclasses import replace

from runner.devtools.workbench.messages import AppTrial
from runner.model.catalog import Version
from runner.model.events import Event
from runner.model.manifest import Subscription
from runner.model.names import new_id
from runner.model.outcome import LogEntry, Outcome
from runner.runtime.accounts.supplies import Supplies
from runner.runtime.attempt import AttemptParts, Code, make_attempt
from runner.runtime.building import compile_app
from runner.runtime.context import Services
from runner.runtime.iparams import fit_iparams
from runner.runtime.programs import Programs
from runner.runtime.standalone.permissions import Policy
from runner.sandbox.job import Program


async def try_app(
    programs: Programs,
    trial: AppTrial,
    code: str,
    event: Event,
    iparams: dict[str, object],
    policy: Policy,
    services: Services,
    watcher: Callable[[LogEntry], None],
) -> Outcome:
    """It gets stand-ins for the app's secrets and accounts, and only the policy's network."""
    version = Version.model_validate(trial["version"])
    bundle = await programs.bundle(version)
    edited = replace(bundle, files=bundle.files | {trial["file"]: code})

    async def load_program() -> Program:
        packages = await programs.packages(version.wheels)
        return await compile_app(programs.executor, edited, packages)

    manifest = version.manifest.model_copy(
        update={
            "name": "sandbox",  # as the rules and the tools know all workbench code
            "on": [Subscription.model_construct(call=trial["call"], sources=["*", "app:*"])],
            "network": list(policy.network),
        }
    )
    parts = AttemptParts(
        code=Code(manifest, load_program),
        event=event,
        iparams=fit_iparams(iparams, version.declared),
        services=services,
        run_id=new_id("run"),
        supplies=Supplies(
            secrets={name: f"stand-in-for-{name}" for name in manifest.secrets},
            accounts={
                name: dict.fromkeys(connection.account, "stand-in")
                for name, connection in manifest.connections.items()
            },
        ),
        max_timeout=policy.timeout,
        max_memory=policy.memory,
        watcher=watcher,
    )
    return await make_attempt(parts, programs.executor.run)
