"""Time the `cms` preset against compiled RDataFrame on files that ROOT wrote, and assert equal yields.

python benchmarks/against_rdataframe.py ROOT_PREFIX CACHE_DIRECTORY [--rows ROW ...] [--events N ...]

ROOT_PREFIX is a conda environment with root_base. CMS's jet-energy sources are read from HIGGSJET_REFERENCE_DATA.
Times are the median CPU seconds on one core, after a pass over a small file has loaded and compiled everything.
"""

import argparse
import cProfile
import json
import os
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import uproot
from doc_tables import print_table
from measuring import measure_cpu_seconds, run_command
from root_programs import DISTINCT_EVENT_COUNT, RootInstallation

from higgsjet import pipeline
from higgsjet.config import load_config, to_yaml

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import cms_toy

REGIONS = ("ggf", "vbf-low", "vbf-high", "top")
ERA = "2017"
PB_PER_FB = 1000
FLAT_SHIFTS = tuple(round(0.001 * (index + 1), 3) for index in range(20))
TABLE_NAMES = (
    *("AbsoluteStat", "AbsoluteScale", "AbsoluteMPFBias", "Fragmentation", "SinglePionECAL", "SinglePionHCAL"),
    *("FlavorQCD", "TimePtEta", "RelativeJEREC1", "RelativePtBB", "RelativePtEC1", "RelativeBal", "RelativeSample"),
    *("RelativeFSR", "RelativeStatFSR", "RelativeStatEC", "PileUpDataMC", "PileUpPtRef", "PileUpPtBB", "PileUpPtEC1"),
)
TABLE_SOURCES = tuple(f"Summer22_22Sep2023_V3_MC_{name}_AK4PFPuppi" for name in TABLE_NAMES)
EDITED_TABLE_SOURCES = (TABLE_SOURCES[0].replace("AbsoluteStat", "Total"), *TABLE_SOURCES[1:])
YIELD_TOLERANCE = 1e-6
HEADER = ["Work", "Events", "RDataFrame", "higgsjet", "Speed-up"]
COMMAND_HEADER = ["RDataFrame, with start-up", "The command"]


def get_correction_path():
    return Path(os.environ["HIGGSJET_REFERENCE_DATA"], "cms/jet_jerc_Summer22_V3.json.gz")


@dataclass(frozen=True)
class Analysis:
    """The settings that both programs get."""

    sources: tuple = ()
    """For each jet-energy source, a relative shift or the name of a correction."""
    selection: str = "preset"
    """`preset`, or `functions` for the selection in higgsjet.presets.cms_columns."""
    min_jet_pt: float = 30
    max_met: float = 140

    def list_variations(self):
        return ["nominal", *(f"jes{index}_{sign}" for index in range(len(self.sources)) for sign in ("up", "down"))]

    def build_config(self, path):
        """Return the config for one file, with the mass histogram and no figures, as in the baseline."""
        make_config = cms_toy.make_config if self.selection == "preset" else cms_toy.make_released_config
        shifts = [
            {"large": {"file": str(get_correction_path()), "name": source}} if isinstance(source, str) else source
            for source in self.sources
        ]
        make_toy_config = partial(
            make_config,
            {"tt": {"process": "tt", "era": ERA, "files": str(path), "cross_section": 1}},
            processes={"tt": {"role": "minor"}, "jetht": {"role": "data"}, "muon": {"role": "data"}},
            histograms={"msd": load_config("cms").histograms["msd"]},
            systematics={f"jes{index}": {"jet_energy": shift} for index, shift in enumerate(shifts)},
        )
        if self.selection != "preset":
            return make_toy_config()
        sections = make_toy_config().model_dump(exclude_unset=True, include={"objects", "regions"})
        jets = sections["objects"]["jets"]
        jets["cut"] = jets["cut"].replace("pt > 30 ", f"pt > {self.min_jet_pt} ")
        for region in REGIONS[:3]:
            sections["regions"][region]["windows"]["met"] = (None, self.max_met)
        return make_toy_config(**sections)


class Case(NamedTuple):
    label: str
    compression: str
    analysis: Analysis
    edits: dict = {}
    """By label, the changes to `analysis` after which the finished run is repeated. They accumulate."""


EDITS = {
    "Again after an edit to an object": {"min_jet_pt": 35},
    "Again after an edit to a correction": {"sources": EDITED_TABLE_SOURCES},
    "Again after an edit to a cut": {"max_met": 120},
}
CASES = {
    "zstd": Case("ZSTD, no variations", "ZSTD", Analysis()),
    "zstd-flat": Case("ZSTD, 20 flat shifts", "ZSTD", Analysis(FLAT_SHIFTS)),
    "zstd-tables": Case("ZSTD, 20 correctionlib sources", "ZSTD", Analysis(TABLE_SOURCES)),
    "functions": Case("ZSTD, 20 flat shifts, Python functions", "ZSTD", Analysis(FLAT_SHIFTS, "functions")),
    "lzma": Case("LZMA, no variations", "LZMA", Analysis()),
    "lzma-flat": Case("LZMA, 20 flat shifts", "LZMA", Analysis(FLAT_SHIFTS)),
    "lzma-tables": Case("LZMA, 20 correctionlib sources", "LZMA", Analysis(TABLE_SOURCES), EDITS),
}


class BaselineResult(NamedTuple):
    seconds: float
    process_seconds: float
    """Those of a process that makes one pass, with its start-up."""
    fractions: np.ndarray
    """For each variation and region, its share of the sum of all generator weights."""


def run_baseline(root, analysis, path, pass_count=1):
    """Return the result of the RDataFrame program. A first pass over a small file loads ROOT's libraries."""
    settings = (analysis.selection, analysis.min_jet_pt, analysis.max_met, pass_count, get_correction_path())
    small_path = root.write_input_file("ZSTD", DISTINCT_EVENT_COUNT)
    command_line = (root.compile_program("cms_regions"), small_path, path, *settings, *analysis.sources)
    outputs = []
    total_seconds = measure_cpu_seconds(lambda: outputs.append(json.loads(root.run_program(*command_line))))
    seconds = outputs[0]["seconds"]
    fractions = np.reshape(outputs[0]["yields"], (-1, len(REGIONS))) / outputs[0]["weight_sum"]
    return BaselineResult(median(seconds), total_seconds - sum(seconds) + median(seconds), fractions)


def check_yields(output_directory, analysis, expected_fractions):
    """Assert that the run has the baseline's yield in each region and variation."""
    total_yield = PB_PER_FB * load_config("cms").eras[ERA].luminosity
    with uproot.open(output_directory / "histograms.root") as file:
        for region, expected in zip(REGIONS, expected_fractions.T, strict=True):
            directory = file[f"regions/{region}/{ERA}/tt"]
            actual = [directory["msd"].values().sum()]
            if analysis.sources:
                histogram = directory["msd_variations"]
                yields = dict(zip(histogram.axis(1).labels(), histogram.values().sum(axis=0), strict=True))
                actual += [yields[name] for name in analysis.list_variations()[1:]]
            assert expected.all(), f"the region {region} is empty"
            np.testing.assert_allclose(actual, total_yield * expected, rtol=YIELD_TOLERANCE, err_msg=region)


class Benchmark:
    def __init__(self, args, scratch_directory):
        self.args = args
        self.root = RootInstallation(args.root_prefix.resolve(), args.cache_directory.resolve(), args.seed)
        self.scratch_directory = scratch_directory

    def make_directory(self):
        return Path(mkdtemp(dir=self.scratch_directory))

    def time_runs(self, config, directories, profile_name):
        """Return the median CPU seconds of a run into each of `directories`."""
        run = partial(pipeline.run, config, workers=1, until="histogram")
        if not self.args.profile:
            return median(measure_cpu_seconds(partial(run, directory)) for directory in directories)
        with cProfile.Profile() as profile:
            seconds = median(measure_cpu_seconds(partial(run, directory)) for directory in directories)
        profile.dump_stats(self.args.profile / f"{profile_name}.prof")
        return seconds

    def time_command(self, config, directory):
        config_path = self.make_directory() / "config.yaml"
        config_path.write_text(to_yaml(config))
        return run_command("run", config_path, "--out", directory, "--until", "histogram", "--workers", 1).cpu_seconds

    def measure_compilation(self):
        """Return the CPU seconds that an empty numba cache adds to the command."""
        config = Analysis(TABLE_SOURCES).build_config(self.root.write_input_file("ZSTD", DISTINCT_EVENT_COUNT))
        with patch.dict(os.environ, NUMBA_CACHE_DIR=str(self.make_directory())):
            cold_seconds = self.time_command(config, self.make_directory())
            return cold_seconds - self.time_command(config, self.make_directory())

    def measure_case(self, name, event_count):
        """Yield the table's rows for a first run, and for the rerun after each edit."""
        label, compression, analysis, edits = CASES[name]
        small_path = self.root.write_input_file("ZSTD", DISTINCT_EVENT_COUNT)
        path = self.root.write_input_file(compression, event_count)
        pipeline.run(analysis.build_config(small_path), self.make_directory(), workers=1, until="histogram")
        repeat_count = self.args.repeats if event_count == min(self.args.events) else 1
        baseline = run_baseline(self.root, analysis, path, repeat_count)
        directories = [self.make_directory() for _ in range(repeat_count)]
        command_directory = self.make_directory()
        for index, (row_label, changes) in enumerate({label: {}, **edits}.items()):
            analysis = replace(analysis, **changes)
            config = analysis.build_config(path)
            seconds = self.time_runs(config, directories, f"{name}-{index}")
            # Every file repeats the events of the small one, so it has the same fractions.
            expected = run_baseline(self.root, analysis, small_path) if changes else baseline
            check_yields(directories[0], analysis, expected.fractions)
            cells = [f"{baseline.seconds:.3g}", f"{seconds:.3g}", f"**{baseline.seconds / seconds:.2f}×**"]
            if self.args.commands:
                cells += f"{baseline.process_seconds:.3g}", f"{self.time_command(config, command_directory):.3g}"
            yield [row_label, str(event_count), *cells]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root_prefix", type=Path)
    parser.add_argument("cache_directory", type=Path, help="for the compiled programs and 5 GB of input files")
    parser.add_argument("--rows", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--events", nargs="+", type=int, default=[400_000, 4_000_000])
    parser.add_argument("--repeats", type=int, default=3, help="for the smallest file; larger ones run once")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--commands", action="store_true", help="also time whole processes, and the compilation")
    parser.add_argument(
        "--profile", type=Path, help="a directory for a cProfile file of each row, which slows the runs"
    )
    args = parser.parse_args()
    if any(event_count <= 0 or event_count % DISTINCT_EVENT_COUNT for event_count in args.events):
        parser.error(f"--events takes multiples of {DISTINCT_EVENT_COUNT}")
    return args


def main():
    args = parse_arguments()
    args.cache_directory.mkdir(parents=True, exist_ok=True)
    rows = []
    with TemporaryDirectory() as directory_name:
        benchmark = Benchmark(args, Path(directory_name))
        for event_count in args.events:
            for name in args.rows:
                for row in benchmark.measure_case(name, event_count):
                    print(*row, sep=" | ", flush=True)
                    rows.append(row)
        if args.commands:
            rows.append(
                ["Compiling the kernels, once after an install", *[""] * 5, f"{benchmark.measure_compilation():.3g}"]
            )
    print_table(HEADER + COMMAND_HEADER if args.commands else HEADER, rows)


if __name__ == "__main__":
    main()
