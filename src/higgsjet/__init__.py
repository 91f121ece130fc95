"""Boosted Higgs boson analysis, from collision events to significances and EFT limits."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def _is_writable(directory: str) -> bool:
    """Return whether `directory` is writable or can be created."""
    path = Path(os.path.expanduser(directory))  # noqa: PTH111, because Path.expanduser raises without a home
    if not path.is_absolute():  # without a home directory, a path under ~ stays relative
        return False
    nearest_existing = next(candidate for candidate in (path, *path.parents) if os.access(candidate, os.F_OK))
    return os.access(nearest_existing, os.W_OK)


def _redirect_unwritable_cache_directories() -> None:
    """Point each library whose cache directory is not writable to a private temporary directory.

    Batch jobs often have no writable home. Then numba raises, matplotlib warns, and Keras uses a shared directory.
    """
    default_directories = {
        "XDG_CACHE_HOME": "~/.cache",
        "MPLCONFIGDIR": os.environ.get("XDG_CONFIG_HOME", "~/.config") + "/matplotlib",
        "KERAS_HOME": "~/.keras",
    }
    unwritable_variables = [
        variable
        for variable, default in default_directories.items()
        if not _is_writable(os.environ.get(variable) or default)
    ]
    if unwritable_variables:
        # numba executes the code in its cache, so the directory must not be writable by other users.
        private_directory = tempfile.mkdtemp(prefix="higgsjet-")
        atexit.register(shutil.rmtree, private_directory, ignore_errors=True)
        os.environ.update(dict.fromkeys(unwritable_variables, private_directory))


_redirect_unwritable_cache_directories()
