"""A user's Python as an input of cached tasks that may run on workers.

A task that calls a user's function puts `compute_fingerprint(function)` in its cache key, and stores
`get_file_dependencies(function)` with its output. The output is valid while `are_files_unchanged` is true of those.
"""

from higgsjet.processors.user_code.callables import compute_fingerprint, get_file_dependencies
from higgsjet.processors.user_code.dependencies import FileDigests, are_files_unchanged, merge_file_digests

__all__ = [
    "FileDigests",
    "are_files_unchanged",
    "compute_fingerprint",
    "get_file_dependencies",
    "merge_file_digests",
]
