"""Loading a finished run's candidates into memory, and measuring a tagger on them."""

import awkward as ak
import numpy as np
from scipy.stats import norm

from higgsjet import pipeline
from higgsjet.analysis.jets.truth import TRUE_MASS_COLUMNS, compute_true_mass
from higgsjet.fits.core.decorrelation import measure_sculpting
from higgsjet.fits.mass_fit.gain import CATEGORY_EFFICIENCIES, ScoredEvents, measure_category_gain
from higgsjet.models.cross_validation import rank_held_out_events
from higgsjet.models.evaluation import compute_signal_rank, measure_separation
from higgsjet.models.scoring import compute_outputs
from higgsjet.processors.shards import WEIGHT_COLUMNS, compute_event_weights, read_table

LOG_MASS_BANDWIDTH = 0.12
SCULPTING_SIGNAL_EFFICIENCY = 0.5


def load_candidates(run_directory, config, columns, signal_role="signal"):
    """Return the selected events of the samples with `signal_role` and of the main backgrounds.

    They have `columns`, `identity`, `mass`, `is_signal`, `true_mass`, and `weight` in expected events.
    """
    cutflow = pipeline.read_results(run_directory).cutflow
    tables = []
    for name, sample in config.samples.items():
        if sample.role not in (signal_role, "background"):
            continue
        is_training_sample = sample.role == "training"
        truth_columns = TRUE_MASS_COLUMNS if is_training_sample else ()
        shards = sorted(run_directory.glob(f"tensors/*/{name}/*.parquet"))
        rows = read_table(shards, list({"identity", config.fit.mass, *WEIGHT_COLUMNS, *columns, *truth_columns}))
        weights = compute_event_weights(rows).astype(float)
        if is_training_sample:
            scale = 1 / weights.sum()  # it has no cross-section
            true_masses = compute_true_mass(rows, config.selection.jets.radius)
        else:
            scale = cutflow[name][-1].expected / weights.sum()
            true_masses = np.full(len(rows), np.nan)
        fields = {column: rows[column] for column in ("identity", *columns)}
        fields["mass"] = rows[config.fit.mass]
        fields["weight"] = weights * scale
        fields["is_signal"] = np.full(len(rows), sample.role == signal_role)
        fields["true_mass"] = true_masses
        tables.append(ak.Array(fields)[weights != 0])
    return ak.to_packed(ak.concatenate(tables))


def build_stream(events):
    """Return the `BatchStream` for `train_network` that yields `events` as one pool."""

    def stream_events(columns, fold_mask, _rng):
        yield ak.to_packed(events[[*columns, "is_signal", "weight", "mass"]][fold_mask(events.identity)])

    return stream_events


def build_unranked_events(events):
    """Return `events` as `ScoredEvents` that all have a rank of 1."""
    masses, weights, is_signal = (np.asarray(events[name]) for name in ("mass", "weight", "is_signal"))
    return ScoredEvents(masses, weights, is_signal, np.ones(len(masses)))


def rank_events(events, scores):
    """Return `events` as `ScoredEvents`, ranked against the `scores` of the signal among them."""
    unranked_events = build_unranked_events(events)
    is_signal = unranked_events.is_signal
    ranks = compute_signal_rank(scores, scores[is_signal], unranked_events.weight[is_signal])
    return unranked_events._replace(rank=ranks)


def compute_held_out_outputs(models, events, folds):
    """Return the outputs from the fold that each event tests, stacked on those from the fold that it validates."""
    test_outputs = np.full((len(events), models[0].output.shape[1]), np.nan)
    validation_outputs = test_outputs.copy()
    for model, fold in zip(models, folds, strict=True):
        is_test = fold.is_test(events.identity)
        is_validation = fold.is_validation(events.identity)
        test_outputs[is_test] = compute_outputs(model, events[is_test])
        validation_outputs[is_validation] = compute_outputs(model, events[is_validation])
    return np.stack([test_outputs, validation_outputs])


def rank_test_events(events, outputs, folds):
    """Return `events` as `ScoredEvents`, ranked by the `outputs` of `compute_held_out_outputs`."""
    test_scores, validation_scores = outputs[..., 0]
    identities = np.asarray(events.identity)
    unranked_events = build_unranked_events(events)
    return rank_held_out_events(unranked_events, identities, list(folds), test_scores, validation_scores).test


def measure_auc(events, config):
    """Return the AUC of `ScoredEvents`, and its bootstrap uncertainty."""
    events = events.filter_events(events.weight != 0)
    separation = measure_separation(
        events.rank, events.weight, events.is_signal, config.fit.min_effective_events, config.fit.replicas, config.seed
    )
    return separation.auc, separation.auc_error


def assign_categories(events):
    return np.searchsorted(CATEGORY_EFFICIENCIES, events.rank)


def measure_categories(events, fit_settings, seed):
    """Return the gain of the fixed categories and its uncertainty."""
    category_count = len(CATEGORY_EFFICIENCIES) + 1
    return measure_category_gain(events, assign_categories(events), category_count, fit_settings, seed)


def compute_smoothed_gain(events, mass_edges):
    """Return the categories' gain with QCD's spectrum smoothed in each. A few events can't raise it."""
    centres = (mass_edges[1:] + mass_edges[:-1]) / 2

    def compute_z_squared(mask):
        signal = events.filter_events(mask & events.is_signal)
        qcd = events.filter_events(mask & ~events.is_signal)
        qcd_density = qcd.weight @ norm.pdf(np.log(qcd.mass[:, None] / centres), scale=LOG_MASS_BANDWIDTH) / centres
        signal_yields, _ = np.histogram(signal.mass, mass_edges, weights=signal.weight)
        return np.sum(signal_yields**2 / (qcd_density * np.diff(mass_edges)))

    categories = assign_categories(events)
    z_squared = sum(compute_z_squared(categories == category) for category in np.unique(categories))
    return np.sqrt(z_squared / compute_z_squared(True))


def compute_sculpting(events, mass_edges):
    """Return the divergence between the mass spectra of the QCD events that pass a fixed cut and that fail it."""
    qcd = events.filter_events(~events.is_signal)
    return measure_sculpting(qcd.mass, qcd.weight, qcd.rank <= SCULPTING_SIGNAL_EFFICIENCY, mass_edges).divergence
