"""Takes events in over HTTP: verifies them, stores them, and only then answers."""
