"""Effective QCD events per CPU second among those with a tagger's highest scores, compared with version 0.2.0.

python benchmarks/tight_qcd.py MODEL [--events N] [--seed S]

MODEL is a network of a run with the selection of `two-stream`. The baseline has the shortcuts of 0.2.0: Pythia's
built-in enhancement of g → bb̄, by 4, in the whole event.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from higgsjet.analysis.events import build_events
from higgsjet.config import load_config
from higgsjet.models.scoring import predict_scores
from higgsjet.models.store import load_network
from higgsjet.simulation import generator
from higgsjet.simulation.splitting import Splitting

BASELINE_SHORTCUTS = {
    "light_survival": 1,
    "likely": {"jet_fraction": 0.98, "reach": 1.12, "min_pt": 5, "separation": 0.16},
}
BACKGROUND_EFFICIENCIES = (1, 0.1, 0.02)
REPLICA_COUNT = 200


class BuiltInSplitting(Splitting):
    """Pythia's built-in enhancement of g → bb̄, in place of higgsjet's."""

    def __init__(self, *_):
        super().__init__(1, "simple")
        self.enhancement = 4 / 1.2  # the typical weight of an event with one such splitting is the inverse of this
        self.commands = ["Enhancements:doEnhance = on", "EnhancedSplittings:List = {fsr:G2BB=4}"]


class ScoredSample(NamedTuple):
    """The selected events of one simulation."""

    weights_pb: np.ndarray
    scores: np.ndarray
    simulation_cpu_seconds: float


def simulate_sample(shortcuts, network, event_count, seed):
    """Simulate `event_count` QCD events with `shortcuts`, and return the selected ones with the scores of `network`."""
    config = load_config("two-stream", simulation={"shortcuts": shortcuts})
    generator_config = generator.GeneratorConfig("qcd-bb", seed, config.simulation, config.selection.preselection)
    generator.estimate_biased_cross_section(generator_config)  # the result is cached, so this is not timed below
    weights = []
    scores = []
    cpu_seconds = 0
    trial_count = 0
    for batch_index in range(event_count // generator_config.batch_size):
        start_time = time.process_time()
        batch = generator.generate_batch(generator_config, batch_index, generator_config.batch_size)
        cpu_seconds += time.process_time() - start_time
        trial_count += batch.trials
        selection = config.selection.select_candidates(build_events(batch.events.PFCands, batch.events.GenPart))
        weights.append(np.asarray(batch.events.genWeight, float)[selection.passed])
        scores.append(predict_scores(network, selection.candidates))
    return ScoredSample(np.concatenate(weights) / trial_count, np.concatenate(scores, dtype=float), cpu_seconds)


def format_rate(sample, min_score, rng):
    """Return the cross-section above `min_score`, and the effective events per CPU second with a bootstrap error."""
    weights = sample.weights_pb[sample.scores >= min_score]

    def compute_rate(multiplicities):
        return (multiplicities @ weights) ** 2 / (multiplicities @ weights**2) / sample.simulation_cpu_seconds

    rate = compute_rate(np.ones(len(weights)))
    replicas = [compute_rate(multiplicities) for multiplicities in rng.poisson(1, (REPLICA_COUNT, len(weights)))]
    return (
        f"{len(weights)} events, {weights.sum():.3g} ± {np.linalg.norm(weights):.2g} pb, "
        f"{rate:.3g} ± {np.std(replicas):.2g} effective events per second"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=int(time.time()) % 10**6)
    args = parser.parse_args()
    network = load_network(args.model)
    with patch.object(generator, "Splitting", BuiltInSplitting):
        samples = {"0.2.0": simulate_sample(BASELINE_SHORTCUTS, network, args.events, args.seed)}
    samples["current"] = simulate_sample({}, network, args.events, args.seed)
    all_weights = np.concatenate([sample.weights_pb for sample in samples.values()])
    all_scores = np.concatenate([sample.scores for sample in samples.values()])
    rng = np.random.default_rng(args.seed)
    for efficiency in BACKGROUND_EFFICIENCIES:
        min_score = np.quantile(all_scores, 1 - efficiency, weights=all_weights, method="inverted_cdf")
        for name, sample in samples.items():
            print(f"tightest {efficiency:.0%}, {name}: {format_rate(sample, min_score, rng)}")


if __name__ == "__main__":
    main()
