"""Celery with late acks and results kept. Its guide to optimizing advises a large prefetch for
short tasks.
"""

import json
import os
from typing import Any

import job
from celery import Celery
from redis import Redis

from benchmarks import billing
from benchmarks.queues import REDIS_URL

URL = os.environ[REDIS_URL]
app = Celery(broker=f"{URL}/0", backend=f"{URL}/1")
app.conf.update(task_acks_late=True, worker_prefetch_multiplier=64)
total = app.task(job.work, name="total")


def fill(count: int) -> None:
    with app.producer_or_acquire() as producer:
        for number in range(count):
            total.apply_async([billing.event(number)], producer=producer)


def results() -> list[Any]:
    redis = Redis.from_url(f"{URL}/1")
    return [json.loads(record)["result"] for record in redis.mget(redis.keys())]
