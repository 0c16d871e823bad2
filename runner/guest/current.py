"""Facts about the attempt that this fork runs. In a snapshot most are empty.

These share one module because a fork copies several pages for each module that it writes to.
"""

seed = ""
sources: dict[str, str] = {}
"""The app's own code, by file name."""
own: frozenset[str] = frozenset()
"""The app's top-level modules."""
may_open = False
"""Whether the language layer lets the app's own code call `open`."""
scratch = ""
"""Its scratch folder, if it has one."""
has_started_threads = False

# These are set in the snapshot.
is_app = False
"""Whether the code has a manifest, and threads."""
package_folders: tuple[str, ...] = ()
"""The folders that packages are imported from, each with a slash at its end."""
