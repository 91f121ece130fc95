"""Compare a background sample with plain Pythia: its effective selected events per CPU second, and any bias.

python benchmarks/background.py [SAMPLE] [--config PRESET] [--plain PT_HAT:EVENTS ...] [--fast N] [--seed S]

Plain Pythia is fast enough only above a high pTHat cut, so it runs in slices, which are compared with the same slices
of the fast sample. In it the vetoes record their decisions without applying them. The samples with no generator cut
have one slice, `--plain 0:EVENTS`, and need a config with a low jet threshold.
"""

import argparse
import math
import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import awkward as ak
import numpy as np
from scipy.stats import chi2

from higgsjet.analysis.events import build_events
from higgsjet.config import load_config
from higgsjet.processors.execution.executor import Executor
from higgsjet.simulation.generator import (
    EVENTS_PER_CALL,
    Generator,
    GeneratorConfig,
    estimate_biased_cross_section,
    generate_batch,
    start_pythia,
)
from higgsjet.simulation.hooks import RESONANCE_DECAY_POSITION, VetoHooks
from higgsjet.simulation.samples import SAMPLES
from higgsjet.simulation.settings import NO_SHORTCUTS

SPECTRUM_COLUMNS = ("msd", "mass", "pt")
PLAIN_BATCH_SIZE = 2000
TIMING_EVENT_COUNT = 1500
MIN_EVENTS_PER_BIN = 20
MAX_BIN_COUNT = 10


class SelectedEvents(NamedTuple):
    """The selected events of one or more batches."""

    columns: dict[str, np.ndarray]
    trial_count: int
    cpu_seconds: float = 0


class RecordingHooks(VetoHooks):
    """Hooks that record the trials which the vetoes of `fast_shortcuts` would drop, and drop none."""

    def __init__(self, fast_shortcuts, pythia, selection, _plain_shortcuts, sample, splitting):
        unweighted_shortcuts = fast_shortcuts.model_copy(update={"bias_power": 0, "light_survival": 1})
        super().__init__(pythia, selection, unweighted_shortcuts, sample, splitting)
        self.vetoed_trials = set()

    def doVetoStep(self, *args):
        is_thinned_only = self.mass_window or self.sample.is_inclusive
        if not is_thinned_only and super().doVetoStep(*args):
            self.vetoed_trials.add(self.trial_count)
        return False

    def doVetoPT(self, position, event):
        if position != RESONANCE_DECAY_POSITION and self.compute_late_survival(event) == 0:
            self.vetoed_trials.add(self.trial_count)
        return False


def select_columns(events, selection, **event_columns):
    """Return the columns that are compared, and `event_columns`, for the events that pass `selection`."""
    result = selection.select_candidates(build_events(events.PFCands, events.GenPart))
    event_columns |= {"weight": np.asarray(events.genWeight, float), "pt_hat": np.asarray(events.Generator_binvar)}
    columns = {name: column[result.passed] for name, column in event_columns.items()}
    return columns | {name: np.asarray(result.candidates[name]) for name in SPECTRUM_COLUMNS}


def run_plain_batch(config, selection, batch_index, min_pt_hat):
    """Return the selected events of one batch without shortcuts, each marked if the vetoes would drop it."""
    changes = {"min_pt_hat_fraction": min_pt_hat / selection.jets.min_pt, "shortcuts": NO_SHORTCUTS}
    plain_settings = config.settings.model_copy(update=changes)
    plain_config = replace(config, seed=config.seed + int(min_pt_hat), settings=plain_settings)
    generator = Generator(plain_config, batch_index, partial(RecordingHooks, config.settings.shortcuts))
    call_count = PLAIN_BATCH_SIZE // EVENTS_PER_CALL
    events = ak.concatenate([generator.generate_events(EVENTS_PER_CALL) for _ in range(call_count)])
    is_vetoed = np.isin(np.asarray(events.trial), list(generator.hooks.vetoed_trials))
    return SelectedEvents(select_columns(events, selection, is_vetoed=is_vetoed), generator.hooks.trial_count)


def run_fast_batch(config, selection, batch_index):
    """Return the selected events of one batch with the shortcuts, and the CPU time that generating it took."""
    estimate_biased_cross_section(config)  # it is computed once in each process, so it is not part of the rate
    start_seconds = time.process_time()
    batch = generate_batch(config, batch_index, config.sample.batch_size)
    cpu_seconds = time.process_time() - start_seconds
    return SelectedEvents(select_columns(batch.events, selection), batch.trials, cpu_seconds)


def measure_plain_seconds_per_event(config, min_pt_hat):
    """Return the CPU time of one event of Pythia alone, with no hooks, no conversion and no initialisation."""
    commands = [f"Beams:eCM = {config.settings.energy}", f"PhaseSpace:pTHatMin = {min_pt_hat}"]
    commands += [command.format_map(dict(config.settings)) for command in config.sample.commands]
    pythia = start_pythia(commands, config.seed)
    pythia.init()
    start_seconds = time.process_time()
    for _ in range(TIMING_EVENT_COUNT):
        pythia.next()
    return (time.process_time() - start_seconds) / TIMING_EVENT_COUNT


def merge_batches(batches):
    """Return the events of all `batches`, with weights that sum to their cross-section in pb."""
    batch_columns, trial_counts, cpu_seconds = zip(*batches, strict=True)
    columns = {name: np.concatenate([batch[name] for batch in batch_columns]) for name in batch_columns[0]}
    columns["weight"] /= sum(trial_counts)
    return SelectedEvents(columns, sum(trial_counts), sum(cpu_seconds))


def select_pt_hat_slice(columns, min_pt_hat, max_pt_hat):
    is_in_slice = (columns["pt_hat"] > min_pt_hat) & (columns["pt_hat"] < max_pt_hat)
    return {name: column[is_in_slice] for name, column in columns.items()}


def format_cross_section(weights):
    return f"{weights.sum():.4g} ± {np.linalg.norm(weights):.2g} pb"


def fill_histogram(columns, name, edges):
    """Return the sum of weights in each bin, and its variance."""
    return [np.histogram(columns[name], edges, weights=columns["weight"] ** power)[0] for power in (1, 2)]


def print_agreement(plain_columns, fast_columns, min_pt_hat, max_pt_hat):
    """Print both samples' cross-sections in one slice of pTHat, and a χ² test of each spectrum."""
    plain_columns = select_pt_hat_slice(plain_columns, min_pt_hat, max_pt_hat)
    fast_columns = select_pt_hat_slice(fast_columns, min_pt_hat, max_pt_hat)
    selected_count = len(plain_columns["weight"])
    print(
        f"  {min_pt_hat:g} < pTHat < {max_pt_hat:g}: plain {format_cross_section(plain_columns['weight'])}, "
        f"fast {format_cross_section(fast_columns['weight'])}"
    )
    print(f"  the vetoes would drop {plain_columns['is_vetoed'].sum()} of its {selected_count} selected events")
    bin_count = int(np.clip(selected_count // MIN_EVENTS_PER_BIN, 1, MAX_BIN_COUNT))
    for name in SPECTRUM_COLUMNS:
        edges = [0, *np.quantile(fast_columns[name], np.arange(1, bin_count) / bin_count), np.inf]
        plain_sums, plain_variances = fill_histogram(plain_columns, name, edges)
        fast_sums, fast_variances = fill_histogram(fast_columns, name, edges)
        statistic = np.sum((plain_sums - fast_sums) ** 2 / (plain_variances + fast_variances))
        print(f"  {name}: χ² = {statistic:.1f} for {bin_count} bins, p = {chi2.sf(statistic, bin_count):.2f}")


def compare_with_plain_pythia(sample_name, preset, seed, slices, fast_event_count, workers=None):
    """Print the comparison for `slices`, which are pairs of a pTHat cut and a number of events, highest cut first.

    Return three rates per CPU second: the selected events of the last plain slice, the effective selected events of
    the fast sample, and all events of that plain slice, which is the limit for any shortcut.
    """
    run_config = load_config(preset or SAMPLES[sample_name].preset)
    selection = run_config.selection
    config = GeneratorConfig(sample_name, seed, run_config.simulation, selection.preselection)
    with Executor(workers) as executor:
        batch_count = math.ceil(fast_event_count / config.sample.batch_size)
        fast = merge_batches(executor.map(run_fast_batch, [(config, selection, index) for index in range(batch_count)]))
        fast_weights = fast.columns["weight"]
        effective_count = (fast_weights.sum() / np.linalg.norm(fast_weights)) ** 2
        fast_rate = effective_count / fast.cpu_seconds
        print(f"{sample_name}, seed {seed}: {len(fast_weights)} selected, {format_cross_section(fast_weights)}")
        print(
            f"  {effective_count:.0f} effective in {fast.cpu_seconds:.0f} CPU seconds: {fast_rate:.1f} per second",
            flush=True,
        )

        max_pt_hat = np.inf
        for min_pt_hat, event_count in slices:
            arguments = [(config, selection, index, min_pt_hat) for index in range(event_count // PLAIN_BATCH_SIZE)]
            plain = merge_batches(executor.map(run_plain_batch, arguments))
            [seconds_per_event] = executor.map(measure_plain_seconds_per_event, [(config, min_pt_hat)])
            selected_count = len(plain.columns["weight"])
            plain_rate = selected_count / plain.trial_count / seconds_per_event
            missed_fraction = fast_weights[fast.columns["pt_hat"] < min_pt_hat].sum() / fast_weights.sum()
            speedup = fast_rate / plain_rate
            print(
                f"plain from {min_pt_hat} GeV, which misses {missed_fraction:.0%}: "
                f"{plain.trial_count} events, {1 / seconds_per_event:.0f} per second"
            )
            print(
                f"  {plain_rate:.2f} selected per second, so {speedup:.1f} ± {speedup / np.sqrt(selected_count):.1f}×"
            )
            print_agreement(plain.columns, fast.columns, min_pt_hat, max_pt_hat)
            max_pt_hat = min_pt_hat
    return plain_rate, fast_rate, 1 / seconds_per_event


def parse_slice(text):
    min_pt_hat, event_count = text.split(":")
    return int(min_pt_hat), int(event_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sample", nargs="?", default="qcd-bb")
    parser.add_argument("--config")
    parser.add_argument("--plain", nargs="+", default=["400:60000", "300:20000"], help="highest cut first")
    parser.add_argument("--fast", type=int, default=5000, help="the number of events of the fast sample")
    parser.add_argument("--seed", type=int, default=int(time.time()) % 10**6)
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    slices = [parse_slice(text) for text in args.plain]
    compare_with_plain_pythia(args.sample, args.config, args.seed, slices, args.fast, args.workers)


if __name__ == "__main__":
    import background  # by its name, since a class from __main__ that extends Pythia's can't be sent to a worker

    background.main()
