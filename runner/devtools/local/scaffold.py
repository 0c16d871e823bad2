"""The app that `hookrunner init` makes."""

import re
from pathlib import Path

from runner.errors import InvalidInput
from runner.model.bundles import LOCAL_SECRETS
from runner.model.names import check_name

_LONGEST_NAME = 63
_FILES = {
    "app.toml": """\
name = "{name}"
description = "Tells a chat channel about paid invoices."
stdlib = "extended"

[[on]]
events = ["invoice_paid"]

[iparams.webhook_url]
type = "url"
label = "Chat webhook URL"
description = "Leave it out to post nothing."

[[network]]
iparam = "webhook_url"
methods = ["POST"]
""",
    "handler.py": """\
import httpx

from runner.sdk import Payload


def handler(payload: Payload) -> dict:
    invoice = payload.event["invoice"]
    text = f"{invoice['customer']} paid {invoice['total'] / 100:.2f} {invoice['currency']}"
    print(text)
    url = payload.iparams.get("webhook_url")
    if url:
        httpx.post(url, json={"text": text}).raise_for_status()
    return {"text": text, "posted": bool(url)}
""",
    "events/invoice_paid.json": """\
{
  "invoice": {"id": "inv_1001", "customer": "Acme Ltd", "total": 4900, "currency": "EUR"}
}
""",
    "test_{module}.py": """\
URL = "https://chat.example.com/hook"


def test_posts_the_payment(app):
    app.http.respond("POST", URL, json={"ok": True})

    run = app.run("invoice_paid", iparams={"webhook_url": URL})

    assert run.success, run.error
    assert app.http.calls[0].json == {"text": "Acme Ltd paid 49.00 EUR"}


def test_fails_while_the_chat_is_down(app):
    app.http.respond("POST", URL, status=503)

    run = app.run("invoice_paid", iparams={"webhook_url": URL})

    assert run.error.kind == "runtime"  # which the service retries
""",
}


def scaffold(folder: Path) -> tuple[str, list[str]]:
    """Writes a new app, and gives its name and its files. Nothing that exists is overwritten."""
    slug = re.sub(r"[^a-z0-9_-]+", "-", folder.resolve().name.lower()).strip("-_")
    name = check_name(slug[:_LONGEST_NAME], "app")
    # pytest cannot take two test files of one name, so each app's has its own.
    files = {file.format(module=name.replace("-", "_")): text for file, text in _FILES.items()}
    if not (folder / ".gitignore").exists():
        files[".gitignore"] = f"{LOCAL_SECRETS}\n"
    if taken := [file for file in files if (folder / file).exists()]:
        raise InvalidInput(f"{folder / taken[0]} already exists. Choose another folder.")
    try:
        for file, text in files.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_text(text.replace("{name}", name))
    except OSError as error:
        raise InvalidInput(f"{folder} cannot be written: {error.strerror}.") from None
    return name, list(files)
