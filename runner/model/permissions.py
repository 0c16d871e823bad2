"""What a version asks for beyond another: the measure of whether it needs a review."""

import re
from collections.abc import Sequence

from runner.model.connections import Connection, parts_of
from runner.model.iparams import is_url, unreadable_names
from runner.model.manifest import Manifest, Subscription, matches_any
from runner.model.network import NetworkRule
from runner.model.placeholders import IPARAMS, names_after
from runner.model.schedules import Schedule

_IN_WORDS = {
    "events": "See the events {}",
    "hosts": "Send data to {}",
    "tools": "Use the platform's tool {}",
    "credentials": "{}",
}
"""What a tenant has a say in. Packages are the operator's business."""


def new_requests(old: Manifest | None, new: Manifest) -> dict[str, list[str]]:
    """What `new` asks for beyond `old`, by kind.

    The events of a first version do not count, since tenants accept those by installing it.
    """
    before = old or Manifest(
        name=new.name, on=new.on, schedule=new.schedule, waits_for=new.waits_for
    )
    asked = {
        "hosts": [
            rule.describe()
            for rule in new.network
            if not any(had.covers(rule) for had in before.network)
        ],
        "credentials": new_uses_of_credentials(before, new),
        "tools": [name for name in new.tools if name not in before.tools],
        "packages": [name for name in new.dependencies if name not in before.dependencies],
        "events": [
            f"{pattern} from {', '.join(each.sources)}" if each.sources else pattern
            for each in new.subscriptions
            for pattern in each.events
            if not any(_covers(had, each, pattern) for had in before.subscriptions)
        ],
    }
    asked["events"] += [
        f"{pattern} (to wait for)"
        for pattern in new.waits_for
        if not _may_see(before, new, pattern)
    ]
    return {kind: items for kind, items in asked.items() if items}


def in_plain_words(new: Manifest, accepted: Manifest | None = None) -> list[str]:
    """What a version may see and reach, beyond any that a tenant has accepted."""
    # With a schedule and no [[on]], an app takes no events.
    nothing = Manifest.model_construct(name=new.name, schedule=[Schedule.model_construct(name="")])
    asked = new_requests(accepted or nothing, new)
    sentences = [
        words.format(item) for kind, words in _IN_WORDS.items() for item in asked.get(kind, ())
    ]
    defaults = _default_hosts(accepted or nothing)
    sentences += [
        f"Send data to {host}, unless the iparam {name} is set"
        for name, host in _default_hosts(new)
        if (name, host) not in defaults
    ]
    had = accepted.connections if accepted else {}
    sentences += [
        f"Use an account at {parts_of(connection.token_url).hostname}, as {name}"
        for name, connection in new.connections.items()
        if name not in had
    ]
    sentences = [
        re.sub(r"^See the events \*( |$)", r"See all events\1", each) for each in sentences
    ]
    return [f"{each[0].upper()}{each[1:]}." for each in dict.fromkeys(sentences)]


def _default_hosts(manifest: Manifest) -> list[tuple[str, str]]:
    """Each iparam that says where data goes, with the host that the developer has put there."""
    defaults = ((rule.iparam, _default_host(manifest, rule)) for rule in manifest.network)
    return [
        (name, str(parts_of(str(default)).hostname if is_url(str(default)) else default))
        for name, default in defaults
        if name and default
    ]


def unreviewed(new: Manifest, reviewed: Sequence[Manifest]) -> list[str]:
    """The hosts, tools and packages that `new` asks for, and no reviewed version has."""
    hosts = [rule for each in reviewed for rule in hosts_of(each)]
    tools = {name for each in reviewed for name in each.tools}
    packages = {name for each in reviewed for name in each.dependencies}
    return [
        *(rule.describe() for rule in hosts_of(new) if not any(had.covers(rule) for had in hosts)),
        *(name for name in new.tools if name not in tools),
        *(name for name in new.dependencies if name not in packages),
    ]


def _may_see(before: Manifest, new: Manifest, pattern: str) -> bool:
    """Whether `before` already sees all that a wait of `new` for this pattern could.

    A wait sees every source but apps, and each app that any [[on]] names, whatever its events.
    """
    had = list(before.subscriptions)
    if before.waits_for:
        had += [
            Subscription(events=before.waits_for, sources=sources)
            for sources in _awaited_sources(before)
        ]
    return all(
        any(_covers(each, Subscription(sources=sources), pattern) for each in had)
        for sources in _awaited_sources(new)
    )


def _awaited_sources(manifest: Manifest) -> list[list[str] | None]:
    named = [source for each in manifest.on for source in each.sources or ()]
    return [None, *([source] for source in named if source.startswith("app:"))]


def _covers(had: Subscription, wants: Subscription, pattern: str) -> bool:
    """Whether `had` already takes every event that `wants` takes by this one of its patterns."""
    return _covers_type(had, pattern) and _covers_sources(had, wants) and _covers_match(had, wants)


def _covers_type(had: Subscription, pattern: str) -> bool:
    if "*" in had.events or pattern in had.events:
        return True
    is_literal = not re.search(r"[*?\[]", pattern)
    return is_literal and matches_any(pattern, had.events)


def _covers_sources(had: Subscription, wants: Subscription) -> bool:
    if had.sources is None:  # which takes every source except apps
        return not any(source.startswith("app:") for source in wants.sources or ())
    return wants.sources is not None and set(wants.sources) <= set(had.sources)


def _covers_match(had: Subscription, wants: Subscription) -> bool:
    return all(
        path in wants.match and set(wants.match[path]) <= set(values)
        for path, values in had.match.items()
    )


def new_uses_of_credentials(before: Manifest, new: Manifest) -> list[str]:
    """What `new` would do with a tenant's hidden iparams and tokens, and `before` does not."""
    # An iparam that is merely dropped counts too: its value is kept, for any later version to read.
    exposed = unreadable_names(before.iparams) - unreadable_names(new.iparams)
    uses = [f"no longer hide {name} from the app's code" for name in sorted(exposed)]
    had = _deliveries(before)
    for what, rule in _deliveries(new):
        is_covered = any(what == old_what and old.covers(rule) for old_what, old in had)
        if not is_covered or _default_host(before, rule) != _default_host(new, rule):
            uses.append(f"send {what} to {rule.describe()}")
    for name, connection in new.connections.items():
        old = before.connections.get(name)
        if scopes := [each for each in connection.scopes if not old or each not in old.scopes]:
            uses.append(f"ask {name} for the scopes {', '.join(scopes)}")
    return list(dict.fromkeys(uses))


def _deliveries(manifest: Manifest) -> list[tuple[str, NetworkRule]]:
    """Each hidden iparam and each connection's token, with each place that the host sends it."""
    hidden = unreadable_names(manifest.iparams)

    def carried(placeholders: list[str], connection: str | None) -> list[str]:
        names = [name for name in names_after(IPARAMS, placeholders) if name in hidden]
        return [*names, f"the token of {connection}"] if connection else names

    found = [
        (what, rule)
        for rule in manifest.network
        for what in carried(rule.placeholders, rule.connection)
    ]
    for name, connection in manifest.connections.items():
        for what in carried(connection.sent_placeholders, name):
            found += [(what, rule) for rule in _endpoints_of(connection)]
    return found


def hosts_of(manifest: Manifest) -> list[NetworkRule]:
    """Those that its handler may call, and those that the host calls for its tokens."""
    providers = [rule for each in manifest.connections.values() for rule in _endpoints_of(each)]
    return [*manifest.network, *providers]


def _endpoints_of(connection: Connection) -> list[NetworkRule]:
    urls = filter(None, (connection.token_url, connection.revoke_url))
    return [NetworkRule(host=parts_of(url).netloc) for url in urls]


def _default_host(manifest: Manifest, rule: NetworkRule) -> object:
    """A default is the developer's choice, so a new one sends a credential somewhere new."""
    spec = manifest.iparams.get(rule.iparam or "")
    return spec.default if spec else None
