"""Labels a pull request by the lines that it changes, and welcomes an author who is new here."""

from typing import Any

import httpx

from runner.sdk import Payload, state, step

SIZES = {"size/S": 50, "size/M": 250, "size/L": 1000}


async def handler(payload: Payload) -> dict[str, Any]:
    pull, iparams = payload.event["pull_request"], payload.iparams
    repository, author = payload.event["repository"]["full_name"], pull["user"]
    if pull.get("draft"):
        return {"label": None, "welcomed": False}
    lines = pull["additions"] + pull["deletions"]
    label = next((name for name, most in SIZES.items() if lines <= most), "size/XL")

    # One run claims the author, atomically. Its own retries find that the claim is theirs.
    claim = f"welcomed/{repository}/{author['id']}"
    state.set(claim, payload.meta.run_id, if_absent=True)
    is_new = author["type"] != "Bot" and state.get(claim) == payload.meta.run_id

    async with httpx.AsyncClient(
        base_url=f"{iparams['api_url'].rstrip('/')}/repos/{repository}/issues/{pull['number']}",
        headers={
            "Authorization": f"Bearer {iparams['token']}",
            "Accept": "application/vnd.github+json",
        },
    ) as github:

        async def post(path: str, body: dict[str, Any]) -> None:
            (await github.post(path, json=body)).raise_for_status()

        if is_new:
            greeting = f"@{author['login']} {iparams['welcome']}"
            await step("welcome", lambda: post("comments", {"body": greeting}))
        await post("labels", {"labels": [label]})
    print(f"{repository}#{pull['number']} changes {lines} lines")
    return {"label": label, "welcomed": is_new}
