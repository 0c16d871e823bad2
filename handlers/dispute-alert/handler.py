"""Posts a dispute to Slack with Slack's own SDK, in the words of a template file."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

from runner.sdk import Fail, Payload, Retry

TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"), undefined=StrictUndefined
)
NEEDS_THE_TENANT = {"invalid_auth", "token_revoked", "channel_not_found", "not_in_channel"}


def escape(value: object) -> str:
    """Slack reads these as markup, by which a customer's name could notify a whole channel."""
    return str(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


TEMPLATES.finalize = escape


def handler(payload: Payload) -> dict:
    text = TEMPLATES.get_template("dispute.txt").render(payload.event["dispute"])
    slack = WebClient(payload.iparams["bot_token"])
    try:
        posted = slack.chat_postMessage(channel=payload.iparams["channel"], text=text)
    except SlackApiError as error:
        reply = error.response
        if reply.status_code == 429:
            raise Retry(after=reply.headers.get("retry-after")) from error
        if reply["error"] in NEEDS_THE_TENANT:
            raise Fail(f"Slack refused the message: {reply['error']}.") from error
        raise
    return {"posted": posted["ts"]}
