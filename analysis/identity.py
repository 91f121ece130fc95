"""A hash of the run, luminosity block and event numbers, for splits that depend on neither order nor chunking."""

import numpy as np

from higgsjet.lazy_imports import scipy

SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
MANTISSA_BITS = 52


def _mix_bits(state: np.ndarray) -> np.ndarray:
    """Return the SplitMix64 finaliser of `state`, in which each input bit flips half of the output bits."""
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> 31)


def compute_identity_hash(run: np.ndarray, luminosity_block: np.ndarray, event: np.ndarray) -> np.ndarray:
    """Return a uint64 hash for each event.

    Stored models identify their training events by this hash, so it must never change.
    """
    state = np.zeros(len(event), np.uint64)
    for numbers in (run, luminosity_block, event):
        state = _mix_bits(state + np.asarray(numbers).astype(np.uint64) + SPLITMIX_INCREMENT)
    return state


def draw_gaussian(identity: np.ndarray, stream: np.ndarray | int) -> np.ndarray:
    """Return standard normal numbers that depend only on the `identity` hashes and the `stream` index."""
    bits = _mix_bits(_mix_bits(identity + np.uint64(1)) + np.asarray(stream).astype(np.uint64))
    uniform = ((bits >> (64 - MANTISSA_BITS)) + 0.5) / 2**MANTISSA_BITS
    return scipy.special.ndtri(uniform)
