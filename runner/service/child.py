"""A further worker process. Its parent writes its settings to its standard input."""

import pickle
import sys

from runner.service.run import Service, run_until_signalled

if __name__ == "__main__":
    run_until_signalled(Service(*pickle.load(sys.stdin.buffer)))
