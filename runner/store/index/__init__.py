"""A SQLite index of events and runs, which can always be rebuilt from the streams."""
