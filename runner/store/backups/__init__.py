"""A copy of the whole store in one file, taken while the service runs."""
