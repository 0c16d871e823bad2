"""The command line. It parses arguments and prints; a command is one function."""
