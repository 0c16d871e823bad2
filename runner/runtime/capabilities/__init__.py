"""What the host does for a handler. A handler has no other way to affect anything."""
