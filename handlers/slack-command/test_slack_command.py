FORM = "application/x-www-form-urlencoded"


def type_in(app, text, channel="C200"):
    command = {"command": "/oncall", "text": text, "user_id": "U100", "channel_id": channel}
    return app.run("/oncall", command, content_type=FORM)


def test_whoever_takes_over_is_on_call_in_that_channel_alone(app):
    taken = type_in(app, "Take ")

    assert taken.result == {"response_type": "in_channel", "text": "<@U100> is on call now."}
    assert type_in(app, "").result["body"] == "<@U100> is on call."
    assert type_in(app, "", channel="C300").result["body"].startswith("Nobody")


def test_anything_else_gets_the_usage(app):
    answer = type_in(app, "<!channel>")

    assert answer.is_reply
    assert answer.result["body"].startswith("Type `/oncall`")
