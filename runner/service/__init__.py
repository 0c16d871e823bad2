"""Builds the parts for a role, starts them and stops them: the only place that wires."""
