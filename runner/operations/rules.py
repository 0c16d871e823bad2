"""Loads the operator's rules, and asks them."""

import logging

from runner.model.catalog import ALL, StoredRules
from runner.model.documents import validated
from runner.model.requests import PolicyCheck
from runner.model.rule_checks import check_rules, review_rules
from runner.model.rules import Decision, read_rules
from runner.model.views import RulesView
from runner.operations.access import Actor
from runner.operations.parts import Operation
from runner.runtime.governance.governor import Asker

log = logging.getLogger(__name__)

_UNNAMED = "the rules"


class Rules(Operation):
    def get(self, actor: Actor) -> RulesView:
        actor.require("read the service's set-up")
        text = self._governor.rules_text
        names = [rule.name for rule in read_rules(text)]
        return RulesView(text=text, rules=names, warnings=self._warnings(text, _UNNAMED))

    def _warnings(self, text: str, file: str) -> list[str]:
        tenants = sorted({each.tenant for each in self._catalog.installations.all()})
        return review_rules(text, file, tenants).all

    async def load(self, text: str, file: str) -> None:
        """Takes the `policy_file`. Whatever parses is loaded, so that an upgrade still starts."""
        for warning in self._warnings(text, file):
            log.warning("A rule may never apply. %s", warning)
        await self._replace(text)

    async def _replace(self, text: str) -> None:
        if text != self._governor.rules_text:
            await self._catalog.rules.put(ALL, "current", StoredRules(text=text))

    async def put(self, actor: Actor, text: str) -> RulesView:
        """Replaces the rules. If the text is refused, the old ones stay."""
        actor.require("operate")
        old = self._governor.rules_text
        if text != old:
            check_rules(text, _UNNAMED)
        await self._replace(text)
        names = {rule.name for rule in read_rules(text)}
        removed = [rule.name for rule in read_rules(old) if rule.name not in names]
        await self._audit(actor, "put_rules", rules=len(read_rules(text)), removed=len(removed))
        return self.get(actor).model_copy(update={"removed": removed})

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
