"""`python -m runner` is the `hookrunner` command."""

from runner.cli.main import main

main()
