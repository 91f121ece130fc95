"""Suppression of the banners that compiled libraries print."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STDOUT = 1
STDERR = 2


@contextmanager
def suppress_output(descriptor: int) -> Iterator[None]:
    """Discard all that the block writes to the file `descriptor`, including from C++, which bypasses `sys.stdout`."""
    original_descriptor = os.dup(descriptor)
    try:
        with Path(os.devnull).open("w") as null_device:
            os.dup2(null_device.fileno(), descriptor)
        yield
    finally:
        os.dup2(original_descriptor, descriptor)
        os.close(original_descriptor)
