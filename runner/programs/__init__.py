"""Turns an app into a program that the sandbox can run, and keeps it at hand."""
