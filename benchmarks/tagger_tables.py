"""Tables and a figure that compare taggers on the same events. `runs` has a `TaggerOutputs` for each training."""

from functools import partial

import numpy as np
import scored_events
from tagger_outputs import SOPHON
from tagger_search import rank_tagger

from higgsjet.fits.mass_fit.gain import measure_significance
from higgsjet.models.scoring import compute_regressed_mass
from higgsjet.report.plotting import create_single_panel
from higgsjet.report.search_tables import MEDIAN_INDEX
from higgsjet.report.style import use_style
from higgsjet.report.table_format import EMPTY_CELL, format_with_uncertainty

REFERENCE_LABEL = "mass-blind"
MASS_WINDOW_GEV = (105, 140)
REPLICA_COUNT = 60


def combine_trainings(estimates):
    """Return the mean of (value, uncertainty) pairs. Its uncertainty adds the values' spread in quadrature."""
    values, uncertainties = np.array(list(estimates), float).T
    spread = values.std(ddof=1) if len(values) > 1 else 0
    return values.mean(), np.hypot(uncertainties.mean(), spread)


def format_mean(estimates):
    return format_with_uncertainty(*combine_trainings(estimates))


def format_label(label):
    if label == SOPHON:
        return "Sophon, unchanged"
    return f"`transformer`, {label}" if label.startswith(("frozen", "fine-tuned")) else f"`{label}`"


def _regresses_mass(run, label):
    return run.load_outputs(label).shape[-1] > 1


def _measure_window_auc(run, label):
    events = run.rank_test_events(label)
    in_window = (events.mass > MASS_WINDOW_GEV[0]) & (events.mass < MASS_WINDOW_GEV[1])
    return scored_events.measure_auc(events.filter_events(in_window), run.config)


def _measure_gain(run, label):
    return scored_events.measure_categories(run.rank_test_events(label), run.config.fit, run.config.seed)


def _measure_regressed_gain(run, label):
    """Return the gain in the regressed mass over no tagger in the soft-drop mass, and its uncertainty."""
    events = run.rank_test_events(label)
    test_outputs, _ = run.load_outputs(label)
    regressed_events = events._replace(mass=compute_regressed_mass(events.mass, test_outputs))
    z, regressed_z = (
        measure_significance(each, run.config.fit, run.config.seed)[0] for each in (events, regressed_events)
    )
    return np.multiply(
        regressed_z / z, scored_events.measure_categories(regressed_events, run.config.fit, run.config.seed)
    )


def _bootstrap(run, compute_value, *labels):
    """Return `compute_value` of the events as each of `labels` ranks them, and its spread over shared replicas."""
    event_sets = [run.rank_test_events(label) for label in labels]
    event_count = len(run.events)
    replicas = np.random.default_rng(run.config.seed).integers(event_count, size=(REPLICA_COUNT, event_count))
    values = [compute_value(*(events.filter_events(indices) for events in event_sets)) for indices in replicas]
    return compute_value(*event_sets), np.nanstd(values)


def _measure_gain_ratio(run, label):
    fit_settings = run.config.fit.model_copy(update={"replicas": 2})  # their uncertainty is not used
    measure_gain = partial(scored_events.measure_categories, fit_settings=fit_settings, seed=run.config.seed)

    def compute_ratio(events, reference_events):
        return measure_gain(events)[0] / measure_gain(reference_events)[0]

    return _bootstrap(run, compute_ratio, label, REFERENCE_LABEL)


def _measure_smoothed_gain(run, label):
    return _bootstrap(run, partial(scored_events.compute_smoothed_gain, mass_edges=run.config.fit.mass_edges), label)


def _measure_sculpting(run, label):
    return _bootstrap(run, partial(scored_events.compute_sculpting, mass_edges=run.config.fit.mass_edges), label)


GAIN_COLUMNS = {
    f"AUC, {MASS_WINDOW_GEV[0]} to {MASS_WINDOW_GEV[1]} GeV": _measure_window_auc,
    "Gain": _measure_gain,
    f"Its ratio to `{REFERENCE_LABEL}`": _measure_gain_ratio,
    "Gain with QCD smoothed": _measure_smoothed_gain,
    "Gain with the regressed mass": _measure_regressed_gain,
    "Sculpting": _measure_sculpting,
}


def build_gains_table(runs, labels):
    def format_cell(label, measure):
        if measure is _measure_regressed_gain and not _regresses_mass(runs[0], label):
            return EMPTY_CELL
        return format_mean(measure(run, label) for run in runs)

    rows = [
        [format_label(label), *(format_cell(label, measure) for measure in GAIN_COLUMNS.values())] for label in labels
    ]
    return ["Tagger", *GAIN_COLUMNS], rows


def draw_gains(runs, labels, path):
    """Save a figure of each tagger's gain, in the soft-drop mass and in its regressed mass."""
    regressing_labels = [label for label in labels if _regresses_mass(runs[0], label)]
    series = (
        ("In the soft-drop mass", _measure_gain, labels, -0.12),
        ("In the regressed mass", _measure_regressed_gain, regressing_labels, 0.12),
    )
    with use_style():
        figure, ax = create_single_panel(height=3.6)
        for title, measure, drawn_labels, offset in series:
            estimates = [combine_trainings(measure(run, label) for run in runs) for label in drawn_labels]
            gains, uncertainties = np.transpose(estimates)
            positions = [labels.index(label) + offset for label in drawn_labels]
            ax.errorbar(gains, positions, xerr=uncertainties, fmt="o", label=title)
        ax.set_yticks(range(len(labels)), [format_label(label).replace("`", "") for label in labels])
        ax.set_yticks([], minor=True)
        ax.set(xlabel="Gain in significance over no tagger", xlim=(1, None), ylim=(len(labels) - 0.5, -0.5))
        ax.set_title(f"Pythia 8, Delphes, pileup {runs[0].config.detector.pileup:g}, true b-tag", loc="right")
        ax.legend(loc="upper right")
        figure.savefig(path)


def _build_search_row(runs, label):
    """Return the mean results of all trainings, with each half of the QCD fitted in turn."""
    has_regressed_mass = _regresses_mass(runs[0], label)
    mass_column = "regressed_mass" if has_regressed_mass else "msd"
    rankings = [[rank_tagger(run, label, mass_column, half) for half in (0, 1)] for run in runs]
    cells = [format_label(label), "Regressed" if has_regressed_mass else "Soft drop"]
    if any(ranking.withheld for halves in rankings for ranking in halves):
        return [*cells, "withheld", EMPTY_CELL, EMPTY_CELL]

    def format_column(get_estimate):
        # The two halves are independent, so their mean has 1/√2 of the uncertainty.
        return format_mean(np.mean(list(map(get_estimate, halves)), axis=0) * [1, 0.5**0.5] for halves in rankings)

    def get_limit(ranking):
        limit = ranking.upper_limit[MEDIAN_INDEX]
        return limit, limit * ranking.z.error / ranking.z.value

    return [
        *cells,
        format_column(lambda ranking: (ranking.z.value, ranking.z.error)),
        format_column(lambda ranking: (ranking.known_z.value, ranking.known_z.error)),
        format_column(get_limit),
    ]


def build_search_table(runs, labels):
    header = ["Tagger", "Fitted mass", "Fitted Z", "Z if QCD were known", "95% CLs limit on μ"]
    return header, [_build_search_row(runs, label) for label in labels]
