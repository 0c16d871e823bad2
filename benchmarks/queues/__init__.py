"""A job on each peer. A module has `fill(count)` and `results()`, and runs in a process of its own.

That finds Redis by the variable below, and the job as the module `job`. Queues are in database 0.
"""

REDIS_URL = "BENCHMARK_REDIS_URL"
