"""A manifest can gain keys without breaking the first release, in the store or in a reply."""

import json

import pytest

from runner.errors import Unavailable
from runner.model.catalog import Version
from runner.model.manifest import Limits, Manifest, Subscription
from runner.model.manifest_forms import released_form, stored_form
from runner.model.text import dumps
from runner.model.views import AppView

pytestmark = pytest.mark.quick

WRITTEN = {
    "name": "app",
    "on": [{"events": ["a"], "match": {"x.y": [1]}}, {"events": ["b"]}],
    "iparams": {"url": {"type": "url"}, "map": {"type": "json", "default": {"a": [{}]}}},
    "network": [{"iparam": "url", "methods": ["POST"]}],
    "limits": {"timeout": "5s"},
}
FIRST_RELEASES_KEYS = {
    "": "name description dependencies tools on iparams network limits retry record",
    "on": "events call sources match order_by",
    "iparams": "type label description required default options",
    "network": "host iparam methods",
    "limits": "timeout cpu memory concurrency",
    "retry": "attempts first_delay max_delay",
}


class LaterSubscription(Subscription):
    batch: str | None = None


class LaterLimits(Limits):
    threads: int = 8


class LaterManifest(Manifest):
    tagline: str = ""
    on: list[LaterSubscription] = []
    limits: LaterLimits = LaterLimits()


USING_LATER_KEYS = WRITTEN | {
    "tagline": "An app",
    "on": [{"events": ["a"]}, {"events": ["b"], "batch": "1/s"}],
    "limits": {"threads": 2},
}


def version_with(manifest):
    about = {"app": "app", "number": 2, "lone_file": False, "bundle": "b", "created_by": "me"}
    return Version.model_validate({**about, "created_at": 0, "manifest": manifest})


def test_a_reply_has_exactly_the_first_releases_keys_at_every_level():
    about = {"name": "app", "owner": None, "version": 1, "latest": 1, "installations": 0}
    view = AppView(**about, lone_file=False, manifest=LaterManifest(**USING_LATER_KEYS))
    replied = json.loads(dumps(view))["manifest"]
    tables = replied | {"": replied, "iparams": replied["iparams"]["url"]}
    tables |= {"on": replied["on"][1], "network": replied["network"][0]}
    assert {name: " ".join(tables[name]) for name in FIRST_RELEASES_KEYS} == FIRST_RELEASES_KEYS


def test_later_keys_are_stored_only_where_they_are_not_at_their_default():
    assert stored_form(LaterManifest(**WRITTEN)) == released_form(Manifest(**WRITTEN))
    later = LaterManifest(**USING_LATER_KEYS)
    stored = stored_form(later)
    assert ["batch" in each for each in stored["on"]] == [False, True]
    assert LaterManifest(**stored) == later


def test_a_version_of_this_release_is_understood_and_stored_as_it_was_read():
    version = version_with(Manifest(**WRITTEN))
    version.check_understood()
    assert Version.model_validate(json.loads(dumps(version))) == version


@pytest.mark.parametrize(
    ("changes", "unknown"),
    [
        (USING_LATER_KEYS, ["limits.threads", "on.1.batch", "tagline"]),
        ({"iparams": WRITTEN["iparams"] | {"c": {"type": "colour"}}}, ["iparams.c.type"]),
        ({"network": [{"port": 25}]}, ["network", "network.0.port"]),
        ({"network": [{"iparam": "undeclared"}]}, ["the whole"]),
    ],
)
def test_a_later_releases_manifest_is_read_and_kept_whole_but_never_used(changes, unknown):
    version = version_with(WRITTEN | changes)
    assert (version.manifest.name, sorted(version.unknown_keys)) == ("app", unknown)
    assert json.loads(dumps(version))["manifest"] == version.whole_manifest == WRITTEN | changes
    with pytest.raises(Unavailable, match="Upgrade Hookrunner"):
        version.check_understood()


def test_a_users_file_with_such_a_key_is_still_refused():
    with pytest.raises(ValueError, match="tagline"):
        Manifest(**USING_LATER_KEYS)
