"""JetStream, the only source of truth, and the disposable index that is built from it."""
