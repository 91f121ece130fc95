"""The task that keeps a fraction of each sample's files."""

import math

import numpy as np

from higgsjet.pipeline.task import TaskContext
from higgsjet.pipeline.tasks.simulate import SampleFiles


def take_file_share(context: TaskContext, file_share: float, files: SampleFiles) -> SampleFiles:
    """Return the fraction `file_share` of each sample's files, rounded up and spread evenly over its list."""
    by_sample = {}
    for name, sample_files in files.by_sample.items():
        file_count = math.ceil(file_share * len(sample_files))
        indices = np.linspace(0, len(sample_files), file_count, endpoint=False, dtype=int)
        by_sample[name] = [sample_files[index] for index in indices]
    return SampleFiles(by_sample)
