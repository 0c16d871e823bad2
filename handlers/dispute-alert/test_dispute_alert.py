URL = "https://slack.com/api/chat.postMessage"


def test_a_dispute_is_posted_in_the_templates_words(app):
    app.http.respond("POST", URL, json={"ok": True, "ts": "1.2"})

    assert app.run("dispute_opened").result == {"posted": "1.2"}
    assert app.http.calls[0].json == {
        "channel": "#billing",
        "text": "*Blue Harbour Cafe* disputes 1249.00 EUR on inv_1001.\n"
        "Reason: product not received. Reply by 2027-01-15.",
    }


def test_a_customers_name_stays_text(app):
    app.http.respond("POST", URL, json={"ok": True, "ts": "1.2"})
    event = app.sample("dispute_opened")
    event["dispute"]["customer"] = "<!channel>"

    app.run("dispute_opened", event)

    assert app.http.calls[0].json["text"].startswith("*&lt;!channel&gt;*")


def test_a_revoked_token_is_not_retried(app):
    app.http.respond("POST", URL, json={"ok": False, "error": "token_revoked"})

    assert app.run("dispute_opened").error.kind == "fail"


def test_a_busy_slack_is_tried_again(app):
    busy = {"ok": False, "error": "ratelimited"}
    app.http.respond("POST", URL, status=429, json=busy, headers={"Retry-After": "30"})

    assert app.run("dispute_opened").error.kind == "retry"
