"""Runs code that belongs to no app, for `runner.Sandbox` and for the workbench."""
