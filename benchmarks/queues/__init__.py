"""The billing job on each peer. A module has `fill(count)` and `results()`, and runs in a process
of its own, which finds Redis by the variable below. Queues are in database 0.
"""

REDIS_URL = "BENCHMARK_REDIS_URL"
