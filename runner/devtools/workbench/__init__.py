"""Sandboxes that callers create over HTTP, and that live on a worker."""
