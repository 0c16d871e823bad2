"""The commands that need no server: `init`, `check` and `run`."""

import asyncio
import shlex
from collections.abc import Callable, Coroutine
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from runner.cli.options import Assignments, Json, assignments
from runner.cli.output import (
    report,
    say,
    show_ending,
    show_entries,
    show_error,
    show_json,
    styled,
    warn,
)
from runner.clock import SYSTEM_CLOCK
from runner.devtools.local import files
from runner.devtools.local.app import LocalApp, LocalResult, local_executor
from runner.devtools.local.data_files import left_out_warnings
from runner.devtools.local.scaffold import scaffold
from runner.devtools.local.supplies import SecretsFile, fake_sources
from runner.errors import HookrunnerError, InvalidInput
from runner.model.bundles import LOCAL_SECRETS
from runner.model.events import Event
from runner.model.fixtures import RECORDING_GAPS
from runner.model.schedules import NEXT_TIMES, show_local_time
from runner.model.text import printable
from runner.model.times import stamp
from runner.model.waits import CONNECTION, WAITING
from runner.runtime.building import ImportReport, check_import
from runner.runtime.context import LOCAL
from runner.runtime.memory import in_memory
from runner.runtime.network.transport import PooledTransport
from runner.runtime.pacing import Paces
from runner.runtime.toolbox import load_tools
from runner.sandbox.executor import Executor
from runner.sandbox.layers import missing_layers_warning, rewinding_problem
from runner.settings import Settings, load_settings

_IMPORTED = {
    True: "A busy installation imports it once for many attempts: {}.",
    False: "Every attempt imports it again: {}.",
    None: "It is not known whether many attempts could share one import: {}.",
}
_MOVE_ADVICE = "That is slower. Move this into the handler."
_IMPORT_ONCE_ADVICE = (
    "That is slower. Move this into the handler, or add import_once = true to app.toml if it may "
    "be done once."
)
_UNCHECKED_IMPORT_ONCE = "With import_once they do, unless it leaves a thread or a file behind."


def init(path: Path = Path("my-app"), /, *, as_json: Json = False) -> None:
    """Make a working app, with a sample event and a test.

    Parameters
    ----------
    path
        The folder to make. The app is named after it.
    """
    name, made = scaffold(path)
    folder = shlex.quote(str(path))
    lines = [
        f"Made {name}: {', '.join(made)}",
        "Next:",
        f"  hookrunner run {folder}",
        f"  pytest {folder}",
        f"  hookrunner deploy {folder}",
    ]
    report({"name": name, "files": made}, as_json, "\n".join(lines))


def _warn_of_missing_layers() -> None:
    if warning := missing_layers_warning():
        warn(warning)


def check(path: Path = Path(), /, *, as_json: Json = False) -> int:
    """Check an app as a deploy would: its manifest, its code, its import and its sample events.

    Parameters
    ----------
    path
        A .py file, or a folder with app.toml.
    """
    settings = load_settings()
    if not path.exists():
        raise InvalidInput(f"{path} does not exist.")
    _warn_of_missing_layers()

    async def check_all() -> tuple[LocalApp, ImportReport]:
        async with local_executor(settings) as executor:
            app = LocalApp.read(path, executor)
            program = await app.program()
            for sample in files.samples(path).values():
                files.read_event(sample)
            watched = rewinding_problem() is None
            found = await check_import(executor, app.bundle, program, settings.max_memory, watched)
            left_out = left_out_warnings(app.path, {**app.bundle.files, **app.bundle.data})
            return app, replace(found, warnings=found.warnings + left_out)

    try:
        app, found = asyncio.run(check_all())
        kind: str | None = "import"
    except InvalidInput as error:
        found = ImportReport(faults=error.details.get("faults", [error.message]))
        kind = error.details.get("kind")
    if not as_json:
        for warning in found.warnings:
            warn(warning)
    findings: dict[str, Any] = {"faults": found.faults}
    if found.warnings:
        findings["warnings"] = found.warnings
    if found.faults:
        report({"ok": False, "kind": kind, **findings}, as_json, ("\n".join(found.faults), "red"))
        return 1
    name = app.bundle.manifest.name
    findings |= _show_schedules(app, as_json)
    findings |= _show_import(app, found, as_json)
    verdict = (f"{name} is ready to deploy.", "green")
    if found.warnings:
        verdict = (f"{name} can be deployed, but see the warnings above.", "yellow")
    report({"ok": True, "name": name, **findings}, as_json, verdict)
    return 0


def _show_import(app: LocalApp, found: ImportReport, as_json: bool) -> dict[str, Any]:
    """How often a busy installation would import the app. Gives that as --json does.

    There, as with warnings, the usual case of a pure import has no key.
    """
    import_once = app.bundle.manifest.import_once
    if found.obstacle is not None:
        once: bool | None = False
        reason = found.obstacle
    elif found.was_watched:
        once = True
        reason = "app.toml says import_once" if import_once else "its import is pure"
    else:
        once = None
        reason = rewinding_problem() or "its import was not checked to the end"
    if not as_json:
        say(_IMPORTED[once].format(printable(reason)))
        if once is False:
            say(_IMPORT_ONCE_ADVICE if found.import_once_would_help else _MOVE_ADVICE)
        elif once is None and import_once and not rewinding_problem():
            say(_UNCHECKED_IMPORT_ONCE)
    is_pure = once and not import_once
    return {} if is_pure else {"import": {"once": once, "reason": reason}}


def _show_schedules(app: LocalApp, as_json: bool) -> dict[str, Any]:
    """Each one's next times, if it were installed now. Gives them as --json does."""
    now = SYSTEM_CLOCK.now()
    try:
        iparams = app.iparams(None)
    except InvalidInput:  # the app's own iparams.json need not be whole for a check
        iparams = {name: spec.default for name, spec in app.bundle.manifest.iparams.items()}
    listed = []
    for schedule in app.bundle.manifest.schedule:
        timetable = schedule.timetable(iparams, LOCAL, now)
        times = list(islice(timetable.times_after(now), NEXT_TIMES))
        listed.append(
            {"name": schedule.name, "timezone": timetable.zone, "next": [*map(stamp, times)]}
        )
        if not as_json:
            shown = ", ".join(show_local_time(time, timetable.zone) for time in times)
            say(f"{schedule.name} ({schedule.describe()}, {timetable.zone}): {shown}")
    return {"schedules": listed} if listed else {}


def _pick_sample(app: LocalApp, type: str | None) -> Path:
    """The app's sample event of this type or, with no type, its only sample."""
    samples = files.samples(app.path)
    if type and type in samples:
        return samples[type]
    if not type and len(samples) == 1:
        [only_sample] = samples.values()
        return only_sample
    hint = f", or pick a sample with --type: {', '.join(samples)}" if samples else ""
    if names := [schedule.name for schedule in app.bundle.manifest.schedule]:
        hint += f", or fire a schedule with --schedule: {', '.join(names)}"
    if hooks := app.bundle.manifest.hooks.calls:
        hint += f", or run a hook with --hook: {', '.join(hooks)}"
    raise InvalidInput(f"Give the event with --event FILE{hint}.")


def _load_event(
    app: LocalApp,
    file: Path | None,
    type: str | None,
    content_type: str | None,
    source: str | None,
    query: str,
) -> Event:
    if file is None:
        file = _pick_sample(app, type)
    body, content_type = files.read_event(file, content_type)
    if type is None:
        type = app.type_of(file, body, content_type)
    return app.event(type, body, content_type, source, query)


async def _run_with_real_calls(
    app: LocalApp, event: Event, iparams: dict[str, Any], own: SecretsFile, settings: Settings
) -> LocalResult:
    rules = settings.policy_text()
    transport = PooledTransport(settings.allow_private_networks, settings.proxy_url)
    try:
        tools = load_tools(settings.tools)
        services = replace(in_memory(transport, tools, rules), paces=Paces(SYSTEM_CLOCK))
        supplies = await own.supplies(app.bundle.manifest, iparams, transport)
        result = await app.run(event, iparams, services, supplies=supplies)
    finally:
        await transport.close()
    if result.waiting_for is not None and result.waiting_for.kind == CONNECTION:
        raise InvalidInput(
            f'The app needs a token. Put access_token = "…" under '
            f"[connections.{result.waiting_for.name}] in {LOCAL_SECRETS}, in the app's folder, and "
            "keep that file out of version control."
        )
    return result


def run(
    path: Path = Path(),
    /,
    *,
    event: Annotated[Path | None, Parameter(allow_leading_hyphen=True)] = None,
    type: str | None = None,
    iparams: Path | None = None,
    set: Assignments = None,
    content_type: str | None = None,
    source: str | None = None,
    query: str | None = None,
    schedule: str | None = None,
    hook: str | None = None,
    fixture: Path | None = None,
    debug: bool = False,
    watch: bool = False,
    as_json: Json = False,
) -> int:
    """Make one attempt in the sandbox, with no server. HTTP calls are real; state starts empty.

    Parameters
    ----------
    path
        A .py file, or a folder with app.toml.
    event
        The event's body; "-" is standard input. By default, a sample from the app's events folder.
    type
        The event's type. By default, the file's name.
    iparams
        A JSON file of iparams. By default, the app's iparams.json.
    content_type
        The body's content type. By default, by the file's ending.
    source
        The event's source. By default, one that the app takes.
    query
        The query of the sender's URL, such as "branch=north-7".
    schedule
        Fire the schedule with this name, in place of an event.
    hook
        Run install, update or uninstall. For an update, --set gives what changes.
    fixture
        A file from `hookrunner pull`, which gives the event and answers every call.
    debug
        Run outside the sandbox, and open pdb at a failure.
    watch
        Run again whenever a file is saved.
    """
    settings = load_settings()
    if fixture is not None and (event or iparams or set or type or query or schedule or hook):
        raise InvalidInput("A fixture has its own event and iparams. Edit the file to change them.")
    if schedule and hook:
        raise InvalidInput("Give --schedule or --hook, not both.")
    if (schedule or hook) and (event or type or source or query):
        raise InvalidInput(
            f"A {'hook' if hook else 'schedule'} makes its own event. Leave out --event, --type, "
            "--source and --query."
        )
    _warn_of_missing_layers()
    if debug:
        warn("--debug runs the code outside the sandbox, with your own rights.")

    async def run_once(executor: Executor) -> int:
        app = LocalApp.read(path, executor, debug)
        if fixture is not None:
            recorded = files.read_fixture(fixture)
            if recorded.recording in RECORDING_GAPS:
                warn(RECORDING_GAPS[recorded.recording])
            result = await app.play(recorded)
        else:
            from_file = files.read_iparams(iparams) if iparams else None
            own = SecretsFile.beside(app.path)
            values = app.iparams(from_file, assignments(set), own.iparams)
            if hook is not None:
                previous = app.iparams(from_file, {}, own.iparams) if hook == "update" else values
                loaded_event = app.hook(hook, previous, fake_sources(app.bundle.manifest))
            elif schedule is None:
                loaded_event = _load_event(app, event, type, content_type, source, query or "")
            else:
                loaded_event = app.tick(schedule, values, SYSTEM_CLOCK.now())
            result = await _run_with_real_calls(app, loaded_event, values, own, settings)
        _show_result(result, as_json)
        return 0 if result.success or result.status == WAITING else 1

    async def session() -> int:
        async with local_executor(settings) as executor:
            if not watch:
                return await run_once(executor)
            inputs = (files.app_root(path), event, iparams, fixture)
            watched = [file for file in inputs if file is not None]
            return await _watch(watched, lambda: run_once(executor), as_json)

    return asyncio.run(session())


def _show_result(result: LocalResult, as_json: bool) -> None:
    if as_json:
        show_json(result)
        return
    show_entries(result.logs, result.dropped, errors=True)
    show_ending(result, errors=True)
    for name in result.fields:
        say((f"The form shows this at {name}.", "dim"), errors=True)
    duration_ms = result.duration_ms or 0
    say(styled(result.status), (f" in {duration_ms:.1f} ms", "dim"), errors=True)


async def _watch(
    paths: list[Path], run_once: Callable[[], Coroutine[Any, Any, int]], as_json: bool
) -> int:
    from runner.devtools.local.watch import saves

    async for _ in saves(paths):
        try:
            await run_once()
        except HookrunnerError as error:
            show_error(error, as_json)
        say(("Watching for changes. Ctrl-C stops.", "dim"), errors=True)
    return 0
