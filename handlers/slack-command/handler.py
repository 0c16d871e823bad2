"""Connect it with: hookrunner source add slack --tenant T --secret - --reply-from slack-command"""

from runner.sdk import Reply, state


def handler(payload):
    command = payload.form
    key = f"on-call/{command['channel_id']}"
    argument = command["text"].strip().lower()
    if argument == "take":
        state.set(key, command["user_id"])
        text = f"<@{command['user_id']}> is on call now."
        return {"response_type": "in_channel", "text": text}  # a result goes back as JSON
    if argument:
        return Reply("Type `/oncall` to see who is on call, or `/oncall take` to take over.")
    user = state.get(key)
    return Reply(f"<@{user}> is on call." if user else "Nobody is on call in this channel.")
