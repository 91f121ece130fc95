"""Compare the Lund CNN's AUC with the colour ring's in a Lund preset, on MadGraph's events as in arXiv:2105.03989.

python benchmarks/lund_differences.py PRESET DIRECTORY SIGNAL.lhe.gz BACKGROUND.lhe.gz [--seeds 1 2 3]

The Les Houches files are showered and selected in DIRECTORY. One fifth of the events tests each seed's network.
"""

import argparse
from pathlib import Path

import numpy as np
import scored_events
from doc_tables import print_table

from higgsjet import pipeline
from higgsjet.config import load_config
from higgsjet.models.cross_validation import TaggerScore
from higgsjet.models.evaluation import compute_auc_difference
from higgsjet.models.scoring import predict_scores
from higgsjet.models.settings import Fold
from higgsjet.models.taggers import TAGGERS
from higgsjet.models.training import train_network
from higgsjet.report.table_format import format_with_uncertainty

COLUMNS = ("lund_image", "color_ring")


def format_comparison(events, cnn_scores, config):
    """Return the cells of one table row. `cnn_scores` has a row for each seed.

    The uncertainties come from the finite number of events, and are those of one seed.
    """
    ring_scores = np.asarray(TaggerScore("color-ring", TAGGERS["color-ring"])(events))
    ring_events = scored_events.rank_events(events, ring_scores)
    ring_auc, ring_uncertainty = scored_events.measure_auc(ring_events, config)
    cnn_events = [scored_events.rank_events(events, scores) for scores in cnn_scores]
    cnn_aucs, cnn_uncertainties = np.transpose(
        [scored_events.measure_auc(seed_events, config) for seed_events in cnn_events]
    )
    _, difference_uncertainty = compute_auc_difference(
        cnn_events[0].rank,
        ring_events.rank,
        ring_events.weight,
        ring_events.is_signal,
        config.fit.replicas,
        config.seed,
    )
    return [
        f"{np.sum(~ring_events.is_signal):,}",
        ", ".join(f"{auc:.3f}" for auc in cnn_aucs) + f" (± {cnn_uncertainties.mean():.3f})",
        format_with_uncertainty(ring_auc, ring_uncertainty),
        format_with_uncertainty(100 * (cnn_aucs.mean() / ring_auc - 1), 100 * difference_uncertainty / ring_auc),
    ]


def build_comparison_rows(events, models, config):
    """Return two table rows for the first fold's test events: all of them, and those with a third track jet."""
    test_events = events[Fold(0, config.training.parts).is_test(events.identity)]
    cnn_scores = np.array([predict_scores(model, test_events) for model in models])
    masks = {"All": slice(None), "With a third track jet": np.isfinite(np.asarray(test_events.color_ring))}
    return [
        [label, *format_comparison(test_events[mask], cnn_scores[:, mask], config)] for label, mask in masks.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("preset")
    parser.add_argument("directory", type=Path)
    parser.add_argument("signal")
    parser.add_argument("background")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    samples = {
        "signal": {"role": "signal", "files": args.signal},
        "background": {"role": "background", "files": args.background},
    }
    config_without_networks = load_config(args.preset, samples=samples, taggers=["color-ring"])
    pipeline.run(config_without_networks, args.directory, workers=args.workers, until="fit")

    config = load_config(args.preset, samples=samples)
    events = scored_events.load_candidates(args.directory, config, COLUMNS)
    fold = Fold(0, config.training.parts)
    stream = scored_events.build_stream(events)
    network = config.networks["lund-cnn"]
    shapes = config.selection.input_shapes
    models = [train_network(network, shapes, stream, fold, None, config.training, seed)[0] for seed in args.seeds]
    header = ["Jets", "Background test events", "CNN's AUC, by seed", "Ring's AUC", "CNN's lead in %"]
    print_table(header, build_comparison_rows(events, models, config))


if __name__ == "__main__":
    main()
