"""The HTTP API. It holds no rules: each route calls one operation."""
