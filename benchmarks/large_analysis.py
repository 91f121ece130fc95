"""Peak memory and CPU time of an analysis with 50 regions, 200 histograms and 103 PDF members, up to its histograms.

python benchmarks/large_analysis.py SAMPLE_COUNT [PROCESS_COUNT]
"""

import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import awkward as ak
import numpy as np

from higgsjet import pipeline
from higgsjet.config import Config
from higgsjet.settings import validate_settings

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import toy
from expression_toy import make_collection

EVENTS_PER_SAMPLE = 50
REGION_COUNT = 50
HISTOGRAM_COUNT = 200
PDF_MEMBER_COUNT = 103


def write_sample(path, seed):
    rng = np.random.default_rng(seed)
    weights = rng.normal(1, 0.02, (EVENTS_PER_SAMPLE, PDF_MEMBER_COUNT)).astype(np.float32)
    branches = toy.make_events(EVENTS_PER_SAMPLE, seed)
    branches |= {"Jet": make_collection(rng, EVENTS_PER_SAMPLE, 4), "LHEPdfWeight": ak.from_regular(weights)}
    return toy.write_events(path, branches)


def build_config(directory, sample_count, process_count):
    samples = {
        f"s{index}": {
            "process": f"p{index % process_count}",
            "files": write_sample(directory / f"{index}.root", index),
            "cross_section": 1,
        }
        for index in range(sample_count)
    }
    settings = {
        "processes": {f"p{index}": {"role": "minor"} for index in range(process_count)},
        "samples": samples,
        "objects": {"jets": {"from": "Jet", "cut": "pt > 30"}},
        "candidates": {"h": "FatJet[0]"},
        "regions": {
            f"r{index}": {"cuts": [f"h.pt > {400 + 5 * index}", f"count(jets) >= {index % 4}"]}
            for index in range(REGION_COUNT)
        },
        "histograms": {
            f"h{index}": {"column": f"sum(jets.pt[jets.pt > {30 + index}])", "bins": 20, "range": [0, 1000]}
            for index in range(HISTOGRAM_COUNT)
        },
        "systematics": {"pdf": {"envelope": f"LHEPdfWeight[0:{PDF_MEMBER_COUNT}]", "combine": "hessian"}},
        "figures": [],
    }
    return validate_settings(Config, settings, "the benchmark")


def main(sample_count, process_count=10):
    with TemporaryDirectory() as directory:
        config = build_config(Path(directory), sample_count, process_count)
        start = time.process_time()
        pipeline.run(config, Path(directory, "run"), workers=1, until="histogram")
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    seconds = time.process_time() - start
    print(f"{sample_count} samples, {process_count} processes: {seconds:.0f} s, {peak_gigabytes:.1f} GB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
