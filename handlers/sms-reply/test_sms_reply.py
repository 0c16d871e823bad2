def test_a_sender_is_greeted_once_a_day(app):
    first = app.run("webhook", iparams={"greeting": "Fish & chips <3"})
    second = app.run("webhook")
    app.advance("25h")

    assert first.result == {
        "status": 200,
        "headers": {"content-type": "text/xml"},
        "body": "<Response><Message>Fish &amp; chips &lt;3</Message></Response>",
    }
    assert second.result["body"] == "<Response></Response>"
    assert "<Message>" in app.run("webhook").result["body"]
