import pytest

OPENED = "pull_request.opened"
PULL = "https://github.example.com/api/v3/repos/acme/billing/issues/42"


@pytest.fixture(autouse=True)
def github(app):
    app.http.respond("POST", f"{PULL}/*", json={})


def opened(app, **changes):
    event = app.sample(OPENED)
    event["pull_request"] |= changes
    return app.run(OPENED, event)


def test_a_new_author_is_welcomed_once(app):
    assert app.run(OPENED).result == {"label": "size/M", "welcomed": True}
    assert app.run(OPENED).result == {"label": "size/M", "welcomed": False}

    comment, *labels = app.http.calls
    assert comment.url == f"{PULL}/comments"
    assert comment.json["body"].startswith("@example-contributor Thanks")
    assert [call.json for call in labels] == [{"labels": ["size/M"]}] * 2


@pytest.mark.parametrize(("lines", "label"), [(50, "size/S"), (51, "size/M"), (1001, "size/XL")])
def test_the_label_follows_the_lines_changed(app, lines, label):
    assert opened(app, additions=lines - 1, deletions=1).result["label"] == label


def test_a_draft_is_left_alone(app):
    assert opened(app, draft=True).result == {"label": None, "welcomed": False}
    assert app.http.calls == []


def test_a_bot_is_not_welcomed(app):
    run = opened(app, user={"login": "updates[bot]", "id": 7, "type": "Bot"})

    assert run.result == {"label": "size/M", "welcomed": False}


def test_a_retry_does_not_comment_again(app):
    app.http.respond("POST", f"{PULL}/labels", status=502)
    app.http.respond("POST", f"{PULL}/labels", json={})

    assert app.run(OPENED).error.kind == "runtime"
    assert app.retry().result["welcomed"]
    assert [call.url for call in app.http.calls].count(f"{PULL}/comments") == 1
