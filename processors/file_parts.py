"""Fixed training, validation and test files. Their events get identities that put them into one part of the split."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

PART_BITS = 8
"""The number of low bits of an identity that a file's part replaces."""


@dataclass(frozen=True)
class FileParts:
    """The part of each file whose events are not split by their hash. Part 0 tests, 1 validates and 2 trains."""

    indices: Mapping[str, int] = field(default_factory=dict)
    """By the file's resolved path."""
    part_count: int = 0

    def get_shard_prefix(self, path: str) -> str:
        """Return what distinguishes the names of the shards of `path` from those with other identities."""
        return f"part{self.indices[path]}of{self.part_count}-" if path in self.indices else ""

    def assign_identities(self, path: str, identities: np.ndarray) -> np.ndarray:
        """Return the `identities` of events of `path`, such that each modulo `part_count` is the file's part."""
        if path not in self.indices:
            return identities
        high_bits = identities >> PART_BITS << PART_BITS
        return high_bits + (self.indices[path] + self.part_count - high_bits % self.part_count) % self.part_count
