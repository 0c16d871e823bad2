"""Takes stored events to their final outcomes. docs/architecture.md tells how."""
