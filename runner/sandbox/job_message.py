"""Turns a job into the message that a fork is sent."""

import math

from runner.guest.messages import JobMessage
from runner.sandbox.fork import LOW_PRIORITY
from runner.sandbox.job import Job

PARSED_EVENT_FACTOR = 32
"""Parsed JSON can take this many times its text, and the memory limit allows for it."""
LARGE_BODY = 256 << 10


def cpu_limit_of(job: Job) -> int:
    """The seconds at which the kernel stops it, should the host not have."""
    return math.ceil(job.cpu or job.timeout + 1)


def describe(job: Job) -> JobMessage:
    """The job as the guest reads it."""
    message: JobMessage = {
        "code": job.program.code,
        "call": job.call,
        "body": job.body,
        "content_type": job.content_type,
        "iparams": job.iparams,
        "meta": job.meta,
        "seed": job.seed,
        "memory": job.memory + PARSED_EVENT_FACTOR * len(job.body),
        "cpu": cpu_limit_of(job),
        "background": LOW_PRIORITY if job.background else 0,
    }
    if len(job.body) > LARGE_BODY:
        message["body"] = b""
        message["body_follows"] = len(job.body)
    if job.secrets:
        message["secrets"] = job.secrets
    if job.connections:
        message["connections"] = job.connections
    if job.parse_first:
        message["parse_first"] = True
    if job.import_once:
        message["import_once"] = True
    if job.watches_import:
        message["watches_import"] = True
    if job.clock is not None:
        message["clock"] = job.clock
    if job.checked_calls is not None:
        message["checked_calls"] = job.checked_calls
    if job.env is not None:
        message["env"] = job.env
    if job.files is not None:
        message["folder"] = job.files.folder
        message["grants"] = list(job.files.grants)
        message["file_bytes"] = job.files.limit
    return message
