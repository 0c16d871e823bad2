"""The exit codes for endings that are not a HookrunnerError, which carries its own."""

EXIT_USAGE = 2
EXIT_INTERRUPTED = 130  # A shell reports this for a process that SIGINT ended.
