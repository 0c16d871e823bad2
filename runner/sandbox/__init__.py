"""Processes and their confinement. It knows nothing of NATS, apps or tenants."""
