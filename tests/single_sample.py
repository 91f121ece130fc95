"""The selection of one file as the only sample: through a whole run, or through the processor alone."""

from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import awkward as ak
import hist
import nano
import numpy as np
import uproot
from shard_rows import read_varied_rows

from higgsjet import pipeline
from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.config import Config
from higgsjet.files import read_histograms
from higgsjet.processors.execution.runner import run_processor
from higgsjet.processors.file_requirements import plan_chunks
from higgsjet.processors.histograms import HistogramFiller, HistogramSpec
from higgsjet.processors.io.metadata import check_files
from higgsjet.processors.processor import AnalysisProcessor
from higgsjet.processors.regions import RegionSelection
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.processors.shards import ShardBlockReader, read_header
from higgsjet.settings import validate_settings

MASS_HISTOGRAM = HistogramSpec("msd", ("all",), (hist.axis.Regular(30, 0, 300, name="msd"),))


class RunOutput(NamedTuple):
    histograms: dict[str, hist.Hist]
    """The sample's histograms, in generator weights."""
    rows: ak.Array
    """The candidates that pass under some variation, with every column."""


class ProcessorOutput(NamedTuple):
    histograms: dict[str, hist.Hist] | None
    """It is None if every shard existed already."""
    reader: ShardBlockReader


def make_config(**settings):
    """Return a config that selects with the b-tag of `nano`'s files. `settings` replace top-level keys."""
    return validate_settings(Config, {"selection": {"b_tag": nano.TAG}, "taggers": ["n2"]} | settings, "test")


def run_file(path, parent_directory, chunk_size=1000, is_data=False, **settings):
    """Run the pipeline on `path`, in a new directory under `parent_directory`, and return a `RunOutput`."""
    sample = {"role": "data"} if is_data else {"role": "background", "cross_section": 1}
    config = make_config(samples={"s": sample | {"files": str(path)}}, taggers=[], chunk_size=chunk_size, **settings)
    output_directory = Path(mkdtemp(dir=parent_directory), "run")
    all_events = pipeline.run(config, output_directory, workers=1, until="fit").cutflow["s"][0]
    histograms = read_histograms(output_directory / "histograms.root", lambda name: name.startswith("s/"))
    histograms = {name.removeprefix("s/"): histogram for name, histogram in histograms.items()}
    if not is_data and all_events.events:
        with uproot.open(path) as file:
            events_per_weight = all_events.expected / np.asarray(file["Events/genWeight"].array(), float).sum()
        for name in histograms.keys() - {"cutflow_events"}:
            histograms[name] = histograms[name] * (1 / events_per_weight)
    return RunOutput(histograms, read_varied_rows(config, "s", output_directory))


def process_file(path, shard_directory, chunk_size=1000, cluster=None):
    """Run `AnalysisProcessor` on `path` with the default selection, and return a `ProcessorOutput`."""
    plan = SelectionPlan(DoubleBSelection())
    chunks = plan_chunks(plan, "sample", check_files([path])[0], chunk_size)
    filler = HistogramFiller({"all": RegionSelection()})
    processor = AnalysisProcessor({"sample": plan}, {"sample": shard_directory}, {"sample": filler}, [MASS_HISTOGRAM])
    output = run_processor(processor, chunks, cluster, lambda event_count: None)
    reader = ShardBlockReader([shard_directory / chunk.shard_name for chunk in chunks])
    return ProcessorOutput(output.get("sample"), reader)


def sum_cutflows(shards):
    """Return the cutflow of all `shards`, with a row of count, Σw and Σw² for each cut."""
    return np.sum([list(read_header(shard)["cutflow"].values()) for shard in shards], axis=0)
