"""The ways in by HTTP. They hold no rules."""
