"""An app's secrets and a tenant's accounts: what the host holds, and adds to their calls."""
