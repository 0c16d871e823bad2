"""The declarations of what is stored are whole, and only the store goes beneath them."""

import re

import pytest

from runner.model.base import FORMAT
from runner.store import collections
from runner.store.collections import COLLECTIONS
from runner.store.formats import MIGRATIONS
from runner.store.nats import streams
from tests.harness import ROOT
from tests.store.memory import settings

pytestmark = pytest.mark.quick


def test_every_stream_has_a_collection():
    declared = streams._configs(settings(), streams.Layout("", 1, 1))
    assert {each.stream for each in COLLECTIONS.values()} == set(declared)


def test_a_collection_that_is_erased_along_another_comes_before_it():
    names = list(COLLECTIONS)
    erased_along = [x for x in COLLECTIONS.values() if isinstance(x.with_tenant, collections.Along)]
    assert erased_along
    for collection in erased_along:
        assert names.index(collection.name) < names.index(collection.with_tenant.owner)


def test_a_model_with_a_secret_or_a_tenant_says_what_becomes_of_them():
    for collection in COLLECTIONS.values():
        fields = getattr(getattr(collection.parse, "__self__", None), "model_fields", {})
        assert "sealed" not in fields or collection.sealed_for is not None, collection.name
        assert "tenant" not in fields or collection.with_tenant != collections.KEPT, collection.name


def test_every_format_after_the_first_has_its_migrations():
    assert list(MIGRATIONS) == list(range(2, FORMAT + 1))


def test_no_code_outside_the_store_uses_its_wire_or_writes_sql():
    beneath = re.compile(r"\.wire\b|\$JS\.|\bSELECT\b|\bDELETE FROM\b")
    files = [x for x in (ROOT / "runner").rglob("*.py") if x.relative_to(ROOT).parts[1] != "store"]
    assert len(files) > 100
    assert [file.name for file in files if beneath.search(file.read_text())] == []
