"""Facts about the attempt that this fork runs. In a snapshot they are empty.

These share one module because a fork copies several pages for each module that it writes to.
"""

seed = ""
sources: dict[str, str] = {}
"""The app's own code, by file name."""
own: frozenset[str] = frozenset()
"""The app's top-level modules."""
has_files = False
