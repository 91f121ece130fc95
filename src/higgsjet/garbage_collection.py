"""Less frequent garbage collection, which otherwise takes a sixth of a short command's time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

ALLOCATIONS_PER_COLLECTION = 50_000  # Python's default is 700
IMPORT_ALLOCATIONS = 5_000_000
"""More than all imports make. They leave hardly any garbage."""


@contextmanager
def raise_gc_threshold(allocation_count: int = ALLOCATIONS_PER_COLLECTION) -> Iterator[None]:
    """Raise the garbage collector's threshold for the duration of the block.

    Imports and a NanoAOD tree create many long-lived objects, which each full collection traverses again.
    """
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(allocation_count, *previous_thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*previous_thresholds)
