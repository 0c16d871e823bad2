"""RQ's forking worker, with the job's module loaded before the fork, as its notes advise."""

import os
from typing import Any

import job
from redis import Redis
from rq import Queue, Worker
from rq.job import Job

from benchmarks import billing
from benchmarks.queues import REDIS_URL

redis = Redis.from_url(f"{os.environ[REDIS_URL]}/0")
queue = Queue(connection=redis)


def fill(count: int) -> None:
    queue.enqueue_many(
        [Queue.prepare_data(job.work, [billing.event(number)]) for number in range(count)]
    )


def results() -> list[Any]:
    jobs = Job.fetch_many(queue.finished_job_registry.get_job_ids(), redis)
    return [each and each.return_value() for each in jobs]


if __name__ == "__main__":
    # What each fork would otherwise import for itself.
    import rq.results  # noqa: F401

    Worker([queue], connection=redis, log_job_description=False).work(logging_level="WARNING")
