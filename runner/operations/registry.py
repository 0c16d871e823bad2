"""All the operations, as the API and the console are given them."""

from runner.ingress.intake import Intake
from runner.operations.access import Actor, authenticate
from runner.operations.answers import Answers
from runner.operations.app_secrets import AppSecrets
from runner.operations.approvals import Approvals
from runner.operations.apps import Apps
from runner.operations.audit import Audit
from runner.operations.background_replays import BackgroundReplays
from runner.operations.backtests import Backtests
from runner.operations.budgets import Budgets
from runner.operations.call_replies import CallReplies
from runner.operations.canaries import Canaries
from runner.operations.connections import Connections
from runner.operations.delayed import DelayedEvents
from runner.operations.deploys import Deploys
from runner.operations.executions import Executions
from runner.operations.history import History
from runner.operations.installations import Installations
from runner.operations.keys import Keys
from runner.operations.logs import HandlerLogs
from runner.operations.notices import Notices
from runner.operations.overviews import Overviews
from runner.operations.parts import Parts
from runner.operations.replays import Replayer
from runner.operations.rollouts import Rollouts
from runner.operations.rules import Rules
from runner.operations.runs import Runs
from runner.operations.sandboxes import Sandboxes
from runner.operations.schedules import Schedules
from runner.operations.sending import Sending
from runner.operations.sign_ins import SignIns
from runner.operations.sources import Sources
from runner.operations.suspensions import Suspensions
from runner.operations.tenants import Tenants
from runner.operations.tokens import Tokens
from runner.operations.traces import Traces
from runner.operations.usage import UsageReports


class Operations:
    """Every group of operations. Each operation takes the actor first, and checks its access."""

    def __init__(self, parts: Parts) -> None:
        self._catalog = parts.store.catalog
        self.clock = parts.store.clock
        self.settings = parts.settings
        self.health = parts.health
        self.intake = Intake(parts.store, parts.search.index, parts.retention, parts.settings)
        self.sending = Sending(self.intake)
        self.apps = Apps(parts)
        self.installations = Installations(parts, self.apps)
        self.answers = Answers(parts, self.intake, self.installations)
        self.secrets = AppSecrets(parts, self.apps)
        self.connections = Connections(parts, self.installations)
        self.rollouts = Rollouts(parts, self.apps, self.installations)
        self.deploys = Deploys(parts, self.apps, self.rollouts)
        self.canaries = Canaries(parts, self.apps, self.rollouts)
        self.suspensions = Suspensions(parts, self.apps, self.installations)
        self.usage = UsageReports(parts)
        self.notices = Notices(parts)
        self.sources = Sources(parts)
        self.tokens = Tokens(parts)
        self.sign_ins = SignIns(parts)
        self.audit = Audit(parts)
        self.keys = Keys(parts)
        self.history = History(parts)
        self.overviews = Overviews(parts)
        self.logs = HandlerLogs(parts, self.history)
        self.traces = Traces(parts, self.history)
        self.call_replies = CallReplies(parts, self.history)
        self.runs = Runs(parts, self.history)
        self.replays = Replayer(parts, self.history, self.intake)
        self.background_replays = BackgroundReplays(parts, self.replays)
        self.schedules = Schedules(parts, self.installations, self.intake)
        self.delayed = DelayedEvents(parts)
        self.rules = Rules(parts)
        self.budgets = Budgets(parts)
        self.approvals = Approvals(parts, self.deploys, self.rollouts)
        self.backtests = Backtests(parts, self.deploys, self.installations, self.history)
        self.tenants = Tenants(parts)
        self.sandboxes = Sandboxes(parts)
        self.executions = Executions(parts, self.sandboxes, self.history)

    async def authenticate(self, token: str | None) -> Actor:
        return await authenticate(self._catalog, self.clock, token)
