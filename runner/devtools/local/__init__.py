"""Works on an app on disk, with no server."""
