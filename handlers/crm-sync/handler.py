import httpx

from runner.sdk import Fail, Payload

API = "https://api.crm.example"
DIRECTORY = "https://login.crm.example/workspaces"


def handler(payload: Payload) -> dict:
    contact = payload.event["contact"]
    fields = {"id": contact["id"], "name": contact["name"], "email": contact["email"]}
    url = f"{API}/{payload.iparams['workspace']}/synced-contacts"
    return httpx.put(url, json=fields).raise_for_status().json()


def check_settings(payload: Payload) -> None:
    workspace = payload.iparams["workspace"]
    response = httpx.get(f"{DIRECTORY}/{workspace}")
    if response.status_code == 404:
        raise Fail(f"The CRM has no workspace named {workspace}.", field="workspace")
    response.raise_for_status()


def clean_up(payload: Payload) -> None:
    if "crm" in payload.connections:
        httpx.delete(f"{API}/{payload.iparams['workspace']}/synced-contacts").raise_for_status()
