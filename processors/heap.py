"""Keeping freed arrays in the process's heap, so that each block of events does not fault its pages in again."""

from functools import cache

import numpy as np

MAX_MMAP_THRESHOLD_BYTES = 31 * 2**20
"""glibc adapts its threshold to a freed allocation of up to 32 MiB."""


@cache
def raise_malloc_thresholds() -> None:
    """Make glibc reuse allocations below `MAX_MMAP_THRESHOLD_BYTES`, and keep twice that much free memory.

    That saves a tenth of the time of selecting and filling. The array is never touched, so it costs other allocators
    nothing, and thresholds that the user has set in the environment stay in force.
    """
    np.empty(MAX_MMAP_THRESHOLD_BYTES, np.uint8)
