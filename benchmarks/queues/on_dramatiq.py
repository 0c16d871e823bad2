"""Dramatiq with its results middleware."""

import json
import os
from typing import Any

import dramatiq
import job
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend
from redis import Redis

from benchmarks import billing
from benchmarks.queues import REDIS_URL

URL = os.environ[REDIS_URL]
broker = RedisBroker(url=f"{URL}/0")
broker.add_middleware(Results(backend=RedisBackend(url=f"{URL}/1")))
dramatiq.set_broker(broker)
total = dramatiq.actor(job.work, store_results=True)


def fill(count: int) -> None:
    for number in range(count):
        total.send(billing.event(number))


def results() -> list[Any]:
    redis = Redis.from_url(f"{URL}/1")
    pipeline = redis.pipeline(transaction=False)
    for key in redis.scan_iter(count=1000):
        pipeline.lindex(key, 0)
    return [json.loads(record) for record in pipeline.execute()]
