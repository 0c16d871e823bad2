"""Connect it with: hookrunner source add twilio --tenant T --secret - --reply-from sms-reply"""

from html import escape

from runner.sdk import Reply, state

DAY = 24 * 3600


def handler(payload):
    is_first_today = state.set(f"greeted/{payload.form['From']}", True, ttl=DAY, if_absent=True)
    message = f"<Message>{escape(payload.iparams['greeting'])}</Message>" if is_first_today else ""
    return Reply(f"<Response>{message}</Response>", headers={"Content-Type": "text/xml"})
