"""Compiles an app for the sandbox, and tries its import there before it is deployed."""

from dataclasses import dataclass, field, replace
from typing import Any

from runner.model.bundles import MANIFEST, Bundle
from runner.sandbox.executor import Executor
from runner.sandbox.job import AppNeeds, DataFiles, Interruption, Job, Packages, Program

IMPORT_SECONDS = 10.0
_CALLED = "called"
_MAX_FINDINGS = 20
_MAX_FINDING = 500
_MAX_TRACEBACK = 4000


def needs_of(bundle: Bundle) -> AppNeeds:
    manifest = bundle.manifest
    data = None
    if manifest.files:
        source = {name: text.encode() for name, text in bundle.files.items() if name != MANIFEST}
        data = DataFiles.of(source | bundle.data)
    return AppNeeds(
        extended=manifest.stdlib == "extended",
        raw_connections=any(rule.tcp for rule in manifest.network),
        data=data,
    )


async def compile_app(executor: Executor, bundle: Bundle, packages: Packages | None) -> Program:
    """Raises CodeRefused."""
    return await executor.compile(bundle.modules, bundle.calls, packages, needs_of(bundle))


@dataclass(frozen=True)
class ImportReport:
    """What importing an app showed."""

    faults: list[str] = field(default_factory=list)
    """What will make its runs fail."""
    warnings: list[str] = field(default_factory=list)
    """Why the check could not finish."""
    obstacle: str | None = None
    """What keeps the import from being done once for many attempts, if that was watched for."""
    was_watched: bool = False
    """To its end."""
    import_once_would_help: bool = False


class _NoHost:
    """An import that is only a check gets no network, state, tools or events."""

    async def answer(self, call: str, arguments: dict[str, Any], attachment: bytes) -> Any:
        what = "the network" if call.startswith(("socket.", "http.")) else call[:40]
        raise Interruption(_CALLED, f"The app uses {what} as it is imported.")


def _report_of(findings: Any, watched: bool) -> ImportReport:
    """The app's own code has run, so the findings may be anything."""
    match findings:
        case {"faults": list(faults), "obstacle": obstacle}:
            return ImportReport(
                faults=[str(fault)[:_MAX_FINDING] for fault in faults[:_MAX_FINDINGS]],
                obstacle=str(obstacle)[:_MAX_FINDING] if obstacle else None,
                was_watched=watched,
            )
        case _:
            return ImportReport()


async def check_import(
    executor: Executor, bundle: Bundle, program: Program, max_memory: int, watched: bool = False
) -> ImportReport:
    """Import the app in the sandbox, and see that each `call` exists and takes a payload."""
    limits = bundle.manifest.limits
    job = Job(
        program,
        bundle.calls[0],
        timeout=min(limits.timeout, IMPORT_SECONDS),
        memory=min(limits.memory, max_memory),
        checked_calls=bundle.calls,
        watches_import=watched,
        import_once=bundle.manifest.import_once,
    )
    report = await _try_import(executor, job)
    if watched and report.obstacle is not None and not job.import_once:
        if_once = await _try_import(executor, replace(job, import_once=True))
        return replace(report, import_once_would_help=if_once.obstacle is None)
    return report


async def _try_import(executor: Executor, job: Job) -> ImportReport:
    outcome = await executor.run(job, _NoHost())
    error = outcome.error
    if error is None:
        return _report_of(outcome.result, job.watches_import)
    if error.kind in (_CALLED, "internal"):
        warning = f"{error.message} So its import was not checked to the end."
        is_impure = error.kind == _CALLED and not job.import_once
        return ImportReport(warnings=[warning], obstacle="it makes a call" if is_impure else None)
    if error.kind == "timeout":
        warning = f"Importing the app took over {job.timeout:g}s, so it was not checked to the end."
        return ImportReport(warnings=[warning])
    traceback = (error.traceback or "")[-_MAX_TRACEBACK:]
    return ImportReport(
        faults=[f"The app cannot be imported. {error.message}\n{traceback}".strip()]
    )
