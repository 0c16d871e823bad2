"""Lists the commands, and turns errors into exit codes."""

import gc
import os
import sys

from cyclopts import App, CycloptsError, Group, Parameter

from runner import __version__
from runner.cli.exit_codes import EXIT_INTERRUPTED, EXIT_USAGE
from runner.errors import HookrunnerError, InvalidInput

# Under each heading of --help, a command's name maps to its "module:attribute" and its summary.
# A command's module loads only when it is used, so that each starts quickly.
_COMMANDS = {
    "Run the service": {
        "demo": ("demo:demo", "Start everything, run the example apps and show the results."),
        "serve": ("serve:serve", "Run the service."),
        "doctor": ("doctor:doctor", "Say which sandbox layers work, and what is wrong."),
        "backup": ("backups:backup", "Copy the whole store into one file, while it runs."),
        "restore": ("backups:restore", "Put a backup into a new data folder or cluster."),
    },
    "Write an app": {
        "init": ("local:init", "Make a working app, with a sample event and a test."),
        "check": ("local:check", "Check an app as a deploy would."),
        "run": ("local:run", "Make one attempt in the sandbox, with no server."),
        "pull": ("runs:pull", "Save a run as a fixture, to reproduce it locally."),
    },
    "Deploy and install": {
        "deploy": ("apps:deploy", "Upload a version and make it live."),
        "rollback": ("apps:rollback", "Go back to an earlier version."),
        "promote": ("apps:promote", "Make a canary the live version."),
        "app": ("apps:app", "List, suspend and delete apps; set their secrets and audiences."),
        "install": ("installations:install", "Create or update an installation."),
        "uninstall": ("installations:uninstall", "Remove an installation and its state."),
        "installations": ("installations:installations", "List installations."),
        "connect": ("installations:connect", "Give the URL at which a tenant connects an account."),
        "disconnect": ("installations:disconnect", "Erase and revoke a connection's tokens."),
        "pause": ("installations:pause", "Hold an installation's runs."),
        "resume": ("installations:resume", "Let them go on."),
        "source": ("sources:source", "Manage a tenant's signed webhook URLs."),
    },
    "Follow events": {
        "send": ("runs:send", "Send an event."),
        "invoke": ("runs:invoke", "Run one installation at once, and show its result."),
        "events": ("history:events", "List events."),
        "runs": ("history:runs", "List runs."),
        "logs": ("history:logs", "Show handlers' logs."),
        "trace": ("trace:trace", "Show an event, its runs and their logs as a timeline."),
        "replay": ("replays:replay", "Run finished runs again."),
        "retry": ("replays:retry", "Retry runs now, ahead of their time."),
        "terminate": ("runs:terminate", "End an unfinished run."),
    },
    "See what is to come": {
        "waits": ("pending:waits", "List the runs that wait, and what for."),
        "delayed": ("pending:delayed", "List delayed events, and cancel one."),
        "schedule": ("pending:schedule", "List schedules' next times, and run one now."),
    },
    "Run a marketplace": {
        "accept": ("marketplace:accept", "Accept a version's wider permissions."),
        "suspend": (
            "marketplace:suspend",
            "Pause an installation so that its tenant cannot resume it.",
        ),
        "unsuspend": ("marketplace:unsuspend", "Lift that."),
        "notices": (
            "marketplace:notices",
            "List what has begun to fail, recovered, or needs someone.",
        ),
        "usage": ("marketplace:usage", "Show usage by tenant, app and hour."),
    },
    "Govern": {
        "whoami": ("marketplace:whoami", "Show the token's role, and a developer's test tenant."),
        "token": ("access:token", "Create, list and revoke tokens."),
        "audit": ("access:audit", "Show the audit log."),
        "key": ("access:key", "Rotate the key that secrets are encrypted with."),
        "tenant": ("access:tenant", "List tenants, turn recordings off, or erase one."),
        "policy": ("governance:policy", "Load, show and try the rules."),
        "approval": ("governance:approval", "List and decide approvals."),
        "budget": ("governance:budget", "Set, list and delete budgets."),
    },
}


def build() -> App:
    app = App(
        name="hookrunner",
        help="Runs webhook handlers, each attempt in a fresh, confined process.",
        version=__version__,
        default_parameter=Parameter(negative=(), allow_leading_hyphen=False),
        result_action="return_value",
    )
    for group_order, (heading, commands) in enumerate(_COMMANDS.items()):
        group = Group(heading, sort_key=group_order)
        for order, (name, (target, summary)) in enumerate(commands.items()):
            app.command(
                f"runner.cli.{target}", name=name, help=summary, group=group, sort_key=order
            )
    return app


def main() -> None:
    # Most of a command's time goes on imports, which leave little garbage to collect.
    gc.set_threshold(50_000)
    try:
        app = build()
        code = app(sys.argv[1:], exit_on_error=False)
    except CycloptsError as error:
        # Cyclopts has printed the error for people already.
        if "--json" in sys.argv:
            from runner.cli.output import show_json

            show_json(InvalidInput(str(error)).problem())
        code = EXIT_USAGE
    except HookrunnerError as error:
        from runner.cli.output import show_error

        show_error(error, as_json="--json" in sys.argv)
        code = error.exit_code
    except KeyboardInterrupt:
        code = EXIT_INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Without this, the flush at exit would fail too.
        devnull = os.open(os.devnull, os.O_WRONLY)
        os.dup2(devnull, sys.stdout.fileno())
        code = 0
    gc.freeze()  # Otherwise the collector would walk every object at exit.
    sys.exit(code or 0)
