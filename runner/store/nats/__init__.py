"""NATS itself: the server, the connection to it, and the streams. Only the store uses these."""
