"""The same call in each HTTP client. Each defines fetch(url, ...), which gives the reply's text."""

import pytest

CLIENTS = {
    "requests": """
import requests
def fetch(url, body=None, timeout=30, proxy=None):
    proxies = proxy and {"http": proxy, "https": proxy}
    method = "POST" if body else "GET"
    return requests.request(method, url, data=body, timeout=timeout, proxies=proxies).text
""",
    "httpx": """
import httpx
def fetch(url, body=None, timeout=30, proxy=None):
    method = "POST" if body else "GET"
    return httpx.request(method, url, content=body, timeout=timeout, proxy=proxy).text
""",
    "async httpx": """
import asyncio, httpx
async def ask(url, body, timeout, proxy):
    async with httpx.AsyncClient(timeout=timeout, proxy=proxy) as client:
        return (await client.request("POST" if body else "GET", url, content=body)).text
def fetch(url, body=None, timeout=30, proxy=None):
    return asyncio.run(ask(url, body, timeout, proxy))
""",
    "urllib": """
from urllib.request import ProxyHandler, build_opener
def fetch(url, body=None, timeout=30, proxy=None):
    opener = build_opener(ProxyHandler({"http": proxy, "https": proxy} if proxy else {}))
    with opener.open(url, body, timeout) as reply:
        return reply.read().decode()
""",
    "aiohttp": """
import asyncio, aiohttp
async def ask(url, body, timeout, proxy):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=timeout)) as session:
        async with session.request("POST" if body else "GET", url, data=body, proxy=proxy) as reply:
            return await reply.text()
def fetch(url, body=None, timeout=30, proxy=None):
    return asyncio.run(ask(url, body, timeout, proxy))
""",
}
FETCH = """
def handler(payload):
    return fetch(**payload.event)
"""
NAME_THE_ERROR = """
def error_of(url):
    try:
        fetch(url, b"body", timeout=1)
    except Exception as error:
        return type(error).__name__
def handler(payload):
    return {case: error_of(url) for case, url in payload.event.items()}
"""
every_client = pytest.mark.parametrize("client", CLIENTS)
