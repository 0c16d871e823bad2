"""Loads the operator's rules, and asks them."""

from runner.model.catalog import ALL, StoredRules
from runner.model.documents import validated
from runner.model.requests import PolicyCheck
from runner.model.rules import Decision, read_rules
from runner.model.views import RulesView
from runner.operations.access import Actor
from runner.operations.parts import Operation
from runner.runtime.governance.governor import Asker


class Rules(Operation):
    def get(self, actor: Actor) -> RulesView:
        actor.require("read the service's set-up")
        text = self._governor.rules_text
        return RulesView(text=text, rules=[rule.name for rule in read_rules(text)])

    async def load(self, text: str, file: str) -> None:
        """Replaces the rules. Text that does not parse is refused, and the old rules stay."""
        read_rules(text, file)
        if text != self._governor.rules_text:
            await self._catalog.rules.put(ALL, "current", StoredRules(text=text))

    async def put(self, actor: Actor, text: str) -> RulesView:
        actor.require("operate")
        await self.load(text, "the rules")
        await self._audit(actor, "put_rules", rules=len(read_rules(text)))
        return self.get(actor)

    def _asker(self, actor: Actor, request: PolicyCheck) -> Asker:
        """Who the check is about. The tenant and the app may also be given in the context."""
        fields = {
            "action": request.action,
            "tenant": request.tenant or request.context.get("tenant"),
            "app": request.app or request.context.get("app"),
        }
        named = validated(PolicyCheck, fields, "The context")
        actor.require("read", tenant=named.tenant, app=named.app)
        return Asker(actor.name, named.tenant or actor.scope.tenant, named.app)

    def check(self, actor: Actor, request: PolicyCheck) -> Decision:
        return self._governor.check(request.action, request.context, self._asker(actor, request))

    async def enforce(self, actor: Actor, request: PolicyCheck) -> Decision:
        actor.require("operate")
        return await self._governor.enforce(
            request.action, request.context, self._asker(actor, request)
        )
