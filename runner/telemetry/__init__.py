"""Correlation IDs, spans, metrics and the service log."""
