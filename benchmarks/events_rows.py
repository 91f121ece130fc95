"""Speed benchmarks of jet reconstruction, selection, simulation and start-up."""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import agreement
import awkward as ak
import background
import numpy as np
import stock
import stock_select
import uproot
from measuring import Row, measure_cpu_seconds, replicate_events, run_command, split_into_samples

from higgsjet import pipeline
from higgsjet.analysis.events import build_events
from higgsjet.config import load_config
from higgsjet.processors.execution.runner import run_processor
from higgsjet.processors.file_requirements import plan_chunks
from higgsjet.processors.io.chunks import estimate_events_per_second
from higgsjet.processors.io.metadata import check_files
from higgsjet.processors.processor import AnalysisProcessor
from higgsjet.processors.shards import read_header
from higgsjet.simulation.samples import SAMPLES

JET_RADIUS = 0.8
WARM_UP_EVENT_COUNT = 100
QUOTED_EVENT_COUNT = 1000
"""A simulation's time is quoted for this many effective selected events."""
CMS_LAYOUTS = {
    "PFNano": ("pfnano.root", "FatJet_btagHbb", 450),
    "NanoAOD v15": ("nano_tt_v15.root", "FatJet_globalParT3_Xbb", 200),
}
"""For each layout: the reference file, the b-tag branch, and the minimum jet pT in GeV."""
USED_CMS_PREFIXES = ("run", "lumi", "event", "genWeight", "PFCand", "FatJet")


class BaselineSelection(NamedTuple):
    """The arguments of `stock_select.run_selection` that follow the files."""

    function: Callable
    min_pt: float
    tag_branch: str | None = None


def time_reading(files):
    """Return the CPU seconds that uproot needs to read the particles of `files`."""
    patterns = [f"PFCand*_{field}" for field in ("pt", "eta", "phi", "mass", "puppiWeight")]

    def read_files():
        for path in files:
            uproot.open(path)["Events"].arrays(filter_name=patterns)

    return measure_cpu_seconds(read_files)


def measure_jets(inputs, sample_name="ggh-bb", min_pt=450, size_scale=1.0):
    """Yield the rows of the `jets` command, after checking every jet against FastJet's."""
    output_path = inputs.make_path(".parquet")
    baseline_path = inputs.make_path(".parquet")

    def run_baseline(paths):
        tables = [stock.compute_substructure(stock.read_particles(path), JET_RADIUS, min_pt) for path in paths]
        ak.to_parquet(ak.concatenate(tables), baseline_path)

    def run_api(paths):
        pipeline.jets(paths, output_path, min_pt=min_pt, workers=1)

    warm_up_files = inputs.simulate_files(sample_name, WARM_UP_EVENT_COUNT)
    run_baseline(warm_up_files)
    run_api(warm_up_files)
    for event_count in inputs.list_sizes(size_scale):
        files = inputs.simulate_files(sample_name, event_count)
        baseline_seconds = measure_cpu_seconds(partial(run_baseline, files))
        api_seconds = measure_cpu_seconds(partial(run_api, files))
        usage = run_command("jets", *files, "--out", output_path, "--min-pt", min_pt, "--workers", 1)
        agreement.check_agreement(ak.from_parquet(output_path), ak.from_parquet(baseline_path), min_pt)
        work = f"`jets`, {sample_name} above {min_pt} GeV"
        yield Row(work, f"{event_count} events", baseline_seconds, api_seconds, usage, time_reading(files))


def _measure_selection(inputs, work, event_count, files, selection, baseline, baseline_chunk_scale=1):
    """Return the row of one selection. The last of `files` is small: it is the warm-up, and the background sample."""
    samples = {
        "a": {"role": "signal", "files": files[:-1], "cross_section": 1},
        "b": {"role": "background", "files": files[-1:], "cross_section": 1},
    }
    config_path = inputs.write_config(samples=samples, taggers=[], selection=selection)
    plan = load_config(config_path).build_selection_plan("a")
    (metadata,) = check_files(files[-1:])
    baseline_chunk_size = baseline_chunk_scale * estimate_events_per_second(metadata.branches, metadata.is_full_event)
    selected_counts = {}

    def run_api(paths):
        chunks = [chunk for file in check_files(paths) for chunk in plan_chunks(plan, "a", file, None)]
        shard_directory = inputs.make_path()
        run_processor(AnalysisProcessor({"a": plan}, {"a": shard_directory}), chunks, None, lambda events: None)
        selected_counts["api"] = sum(read_header(shard_directory / chunk.shard_name)["selected"] for chunk in chunks)

    def save_baseline_chunk(table, images):
        ak.to_parquet(table, inputs.make_path(".parquet"))
        np.savez(inputs.scratch_directory / "images.npz", **images)

    def run_baseline(paths):
        count = stock_select.run_selection(paths, *baseline, save_baseline_chunk, baseline_chunk_size)
        selected_counts["baseline"] = count

    run_baseline(files[-1:])
    run_api(files[-1:])
    baseline_seconds = measure_cpu_seconds(partial(run_baseline, files))
    api_seconds = measure_cpu_seconds(partial(run_api, files))
    print(f"candidates: baseline {selected_counts['baseline']}, higgsjet {selected_counts['api']:.0f}", file=sys.stderr)
    usage = run_command("run", config_path, "--out", inputs.make_path(), "--until", "select", "--workers", 1)
    return Row(work, f"{event_count} events", baseline_seconds, api_seconds, usage, time_reading(files))


def measure_preset_selection(inputs, preset, sample_name, baseline_function, size_scale=1.0):
    """Yield the rows of a preset's selection on simulated events."""
    selection = load_config(preset).selection
    baseline = BaselineSelection(baseline_function, selection.jets.min_pt)
    for event_count in inputs.list_sizes(size_scale):
        files = [*inputs.simulate_files(sample_name, event_count), *inputs.simulate_files(sample_name, 70)]
        yield _measure_selection(inputs, f"`select`, {preset}", event_count, files, selection.model_dump(), baseline)


def measure_cms_selection(inputs, layout, size_scale, branch_prefixes=""):
    """Yield the rows of the selection on replicas of a CMS file, with the branches that have `branch_prefixes`."""
    file_name, tag_branch, min_pt = CMS_LAYOUTS[layout]
    source_path = Path(os.environ["HIGGSJET_REFERENCE_DATA"], "cms", file_name)
    selection = {"jets": {"min_pt": min_pt}, "b_tag": {"branch": tag_branch, "working_point": -1}}
    baseline = BaselineSelection(stock_select.select_double_b, min_pt, tag_branch)
    work = f"`select`, {layout}, only the branches used" if branch_prefixes else f"`select`, {layout}"
    # With all its branches, a file takes as long to open as a chunk to select, so the baseline gets larger chunks.
    baseline_chunk_scale = 1 if branch_prefixes else 5
    for event_count in inputs.list_sizes(size_scale):
        files = [
            replicate_events(source_path, inputs.make_path(".root"), count, branch_prefixes=branch_prefixes)
            for count in (event_count, 200)
        ]
        yield _measure_selection(inputs, work, event_count, files, selection, baseline, baseline_chunk_scale)


def _count_effective_selected_events(path, selection):
    """Return (Σw)² / Σw² of the events in a simulated file that pass `selection`."""
    with uproot.open(path) as file:
        arrays = file["Events"].arrays()

    def zip_collection(collection):
        return ak.zip({name.split("_")[1]: arrays[name] for name in arrays.fields if name.startswith(f"{collection}_")})

    events = build_events(zip_collection("PFCands"), zip_collection("GenPart"))
    weights = np.asarray(arrays.genWeight, float)[selection.select_candidates(events).passed]
    return weights.sum() ** 2 / (weights @ weights)


def measure_simulation(inputs, sample_name, min_pt_hat, baseline_event_count, size_scale=0.2):
    """Yield the rows of a simulation, in seconds for `QUOTED_EVENT_COUNT` effective selected events."""
    small_count, large_count = inputs.list_sizes(size_scale)
    baseline_slices = [(min_pt_hat, baseline_event_count)]
    baseline_rate, api_rate, max_rate = background.compare_with_plain_pythia(
        sample_name, None, inputs.seed, baseline_slices, large_count, 1
    )
    selection = load_config(SAMPLES[sample_name].preset).selection
    for event_count in small_count, large_count:
        path = inputs.make_path(".root")
        options = ["--events", event_count, "--seed", inputs.seed, "--out", path, "--workers", 1]
        usage = run_command("simulate", sample_name, *options)
        command_rate = _count_effective_selected_events(path, selection) / usage.cpu_seconds
        yield Row(
            f"`{sample_name}`, plain from {min_pt_hat} GeV",
            f"{event_count} events",
            baseline_seconds=QUOTED_EVENT_COUNT / baseline_rate,
            api_seconds=QUOTED_EVENT_COUNT / api_rate if event_count == large_count else None,
            command_usage=usage._replace(cpu_seconds=QUOTED_EVENT_COUNT / command_rate),
            floor_seconds=QUOTED_EVENT_COUNT / max_rate,
        )


def _use_wall_time(usage):
    """Return `usage` with its wall time in the field that a row shows."""
    return usage._replace(cpu_seconds=usage.wall_seconds)


def _compare_worker_counts(inputs, stage, event_count, arguments, output_suffix=""):
    """Return a row with a command's wall time on two workers, and its wall time on one as the baseline."""
    serial_usage = run_command(*arguments, "--out", inputs.make_path(output_suffix), "--workers", 1)
    parallel_usage = run_command(*arguments, "--out", inputs.make_path(output_suffix), "--workers", 2)
    return Row(
        f"`{stage}`, two workers against one (wall)",
        f"{event_count} events",
        baseline_seconds=serial_usage.wall_seconds,
        api_seconds=None,
        command_usage=_use_wall_time(parallel_usage),
        floor_seconds=serial_usage.wall_seconds / 2,
    )


def measure_parallel_speedup(inputs):
    """Yield the rows that compare two workers with one, in simulation and in selection."""
    for event_count in inputs.list_sizes():
        arguments = ["simulate", "ggh-bb", "--events", event_count]
        yield _compare_worker_counts(inputs, "simulate", event_count, arguments, ".root")
    (source_path,) = inputs.simulate_files("ggh-bb", 2000)
    events_per_file = inputs.event_count
    file_counts = (2, 20)
    files = [
        replicate_events(source_path, inputs.make_path(".root"), events_per_file, index * events_per_file)
        for index in range(max(file_counts))
    ]
    for file_count in file_counts:
        config_path = inputs.write_config(samples=split_into_samples(files[:file_count]), taggers=[])
        arguments = ["run", config_path, "--until", "select"]
        yield _compare_worker_counts(inputs, "select", file_count * events_per_file, arguments)


def measure_start_up(inputs):
    """Yield the wall times of `--help`, and of a run whose outputs are all current."""
    yield Row("`--help` (wall)", "", None, None, _use_wall_time(run_command("--help")))
    event_count = 4000
    samples = split_into_samples(inputs.simulate_files("ggh-bb", event_count))
    config_path = inputs.write_config(samples=samples, taggers=["beta3"], figures=["mass"])
    output_directory = inputs.make_path()
    run_command("run", config_path, "--out", output_directory)
    usage = run_command("run", config_path, "--out", output_directory)
    start = time.perf_counter()
    pipeline.run(config_path, output_directory)
    api_seconds = time.perf_counter() - start
    yield Row("`run` with nothing stale (wall)", f"{event_count} events", None, api_seconds, _use_wall_time(usage))


ROWS = {
    "jets": measure_jets,
    "jets-qcd": partial(measure_jets, sample_name="qcd-bb", min_pt=200, size_scale=0.5),
    "select": partial(
        measure_preset_selection,
        preset="two-stream",
        sample_name="ggh-bb",
        baseline_function=stock_select.select_double_b,
    ),
    "select-lund": partial(
        measure_preset_selection,
        preset="lund-bp1",
        sample_name="zh-bb",
        baseline_function=stock_select.select_z_jet,
        size_scale=0.2,
    ),
    "select-pfnano": partial(measure_cms_selection, layout="PFNano", size_scale=0.5),
    "select-v15": partial(measure_cms_selection, layout="NanoAOD v15", size_scale=5),
    "select-pfnano-slim": partial(
        measure_cms_selection, layout="PFNano", size_scale=0.5, branch_prefixes=USED_CMS_PREFIXES
    ),
    "select-v15-slim": partial(
        measure_cms_selection, layout="NanoAOD v15", size_scale=5, branch_prefixes=USED_CMS_PREFIXES
    ),
    "qcd-bb": partial(
        measure_simulation, sample_name="qcd-bb", min_pt_hat=400, baseline_event_count=40_000, size_scale=0.3
    ),
    "z-bb": partial(
        measure_simulation, sample_name="z-bb", min_pt_hat=200, baseline_event_count=100_000, size_scale=0.05
    ),
    "z-jets": partial(measure_simulation, sample_name="z-jets", min_pt_hat=200, baseline_event_count=40_000),
    "workers": measure_parallel_speedup,
    "idle": measure_start_up,
}
